//! Writes the blocking methods, each of which only runs a [call](crate::call).

/// `name(arguments) = call`, for a method that takes `values`, or an `input` and an `output`.
macro_rules! blocking {
    ($($(#[$doc:meta])* $name:ident($($buffer:ident),+ $(; $($argument:ident: $type:ty),+)?) = $call:expr;)*) => {
        $(blocking!(@ $(#[$doc])* $name [$($buffer)+] [$($($argument: $type),+)?] $call);)*
    };
    (@ $(#[$doc:meta])* $name:ident [$values:ident] [$($argument:ident: $type:ty),*] $call:expr) => {
        $(#[$doc])*
        #[inline]
        pub fn $name<T: Element>(
            &mut self,
            $values: &mut (impl BufferMut<Element = T> + ?Sized),
            $($argument: $type),*
        ) -> Result<(), Error> {
            self.run($call).map(drop)
        }
    };
    (@ $(#[$doc:meta])* $name:ident [$input:ident $output:ident] [$($argument:ident: $type:ty),*] $call:expr) => {
        $(#[$doc])*
        #[inline]
        pub fn $name<T: Element>(
            &mut self,
            $input: &(impl Buffer<Element = T> + Sync + ?Sized),
            $output: &mut (impl BufferMut<Element = T> + ?Sized),
            $($argument: $type),*
        ) -> Result<(), Error> {
            self.run($call).map(drop)
        }
    };
}
pub(super) use blocking;
