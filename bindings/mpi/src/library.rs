//! The MPI library that the program runs on.

use crate::abi::{self, Abi, Handle};
use crate::datatype::Class;
use crate::loaded::symbol;
use raben::op::BuiltIn;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

/// Room for a status in any ABI.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Status(pub [c_int; 16]);

type Copier = unsafe extern "C" fn(Handle, c_int, usize, usize, usize, &mut c_int) -> c_int;
pub type Deleter = unsafe extern "C" fn(Handle, c_int, *mut c_void, usize) -> c_int;
type KeyMaker = unsafe extern "C" fn(Copier, Deleter, &mut c_int, usize) -> c_int;

macro_rules! functions {
    ($($field:ident = $name:literal($($type:ty),*);)*) => {
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl Functions {
            fn find() -> Option<Self> {
                Some(Self {
                    $($field: unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> c_int>(symbol(concat!("PMPI_", $name))?) },)*
                })
            }
        }
    };
}

functions! {
    initialized = "Initialized"(&mut c_int);
    finalized = "Finalized"(&mut c_int);
    rank = "Comm_rank"(Handle, &mut c_int);
    size = "Comm_size"(Handle, &mut c_int);
    is_inter = "Comm_test_inter"(Handle, &mut c_int);
    split = "Comm_split"(Handle, c_int, c_int, &mut Handle);
    free = "Comm_free"(&mut Handle);
    group = "Comm_group"(Handle, &mut Handle);
    difference = "Group_difference"(Handle, Handle, &mut Handle);
    group_size = "Group_size"(Handle, &mut c_int);
    free_group = "Group_free"(&mut Handle);
    create_key = "Comm_create_keyval"(Copier, Deleter, &mut c_int, usize);
    attribute = "Comm_get_attr"(Handle, c_int, &mut *mut c_void, &mut c_int);
    set_attribute = "Comm_set_attr"(Handle, c_int, *mut c_void);
    raise = "Comm_call_errhandler"(Handle, c_int);
    allgather = "Allgather"(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle);
    start_allreduce = "Iallreduce"(*const u64, *mut u64, c_int, Handle, Handle, Handle, &mut Handle);
    start_send = "Isend"(*const u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    test = "Test"(&mut Handle, &mut c_int, &mut Status);
    probe = "Iprobe"(c_int, c_int, Handle, &mut c_int, &mut Status);
    count = "Get_count"(&Status, Handle, &mut c_int);
    start_receive = "Irecv"(*mut u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    cancel = "Cancel"(&mut Handle);
    was_cancelled = "Test_cancelled"(&Status, &mut c_int);
    wait = "Wait"(&mut Handle, &mut Status);
    create_type_key = "Type_create_keyval"(Copier, Deleter, &mut c_int, usize);
    set_type_attribute = "Type_set_attr"(Handle, c_int, usize);
    type_size = "Type_size_x"(Handle, &mut i64);
    extent = "Type_get_extent_x"(Handle, &mut i64, &mut i64);
    true_extent = "Type_get_true_extent_x"(Handle, &mut i64, &mut i64);
    pack = "Pack"(*const u8, c_int, Handle, *mut u8, c_int, &mut c_int, Handle);
    unpack = "Unpack"(*const u8, c_int, &mut c_int, *mut u8, c_int, Handle, Handle);
    reduce_local = "Reduce_local"(*const u8, *mut u8, c_int, Handle, Handle);
}

pub struct Library {
    pub abi: Abi,
    pub mpi: Functions,
    pub byte: Handle,
    pub u64_sum: (Handle, Handle),
    pub null_comm: Handle,
    pub null_type: Handle,
    pub types: Vec<(Handle, Class)>,
    pub operators: Vec<(Handle, Option<BuiltIn>)>,
}

impl Library {
    /// `None` under a library that is not known.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        LIBRARY
            .get_or_init(|| {
                Self::find().or_else(|| {
                crate::report::say(
                    "this MPI library is not one that raben knows, so every call passes through",
                );
                None
            })
            })
            .as_ref()
    }

    pub fn is_finalized(&self) -> bool {
        let mut flag = 0;
        unsafe { (self.mpi.finalized)(&mut flag) };
        flag != 0
    }

    /// Whether it has processes from outside `MPI_COMM_WORLD`.
    pub fn has_strangers(&self, comm: Handle) -> bool {
        let (Self { mpi, .. }, mut has_world, mut strangers) = (self, 0, 0);
        unsafe { (mpi.initialized)(&mut has_world) };
        let Some(world) = self.abi.handle(abi::COMM_WORLD).filter(|_| has_world != 0) else {
            return false;
        };
        let [mut members, mut known, mut others] = [0; 3];
        unsafe {
            (mpi.group)(comm, &mut members);
            (mpi.group)(world, &mut known);
            (mpi.difference)(members, known, &mut others);
            (mpi.group_size)(others, &mut strangers);
            for mut group in [members, known, others] {
                (mpi.free_group)(&mut group);
            }
        }
        strangers > 0
    }

    pub fn allgather(&self, comm: Handle, own: &[u8], all: &mut [u8]) -> Result<(), String> {
        let (len, byte) = (own.len() as c_int, self.byte);
        match unsafe {
            (self.mpi.allgather)(own.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, comm)
        } {
            0 => Ok(()),
            code => Err(format!("MPI_Allgather returned {code}")),
        }
    }

    /// The key of an attribute that is not copied with its object.
    pub fn key(create: KeyMaker, delete: Deleter) -> c_int {
        let mut key = 0;
        unsafe { create(never_copy, delete, &mut key, 0) };
        key
    }

    fn find() -> Option<Self> {
        let abi = Abi::detect()?;
        Some(Self {
            abi,
            mpi: Functions::find()?,
            byte: abi.handle(abi::BYTE)?,
            u64_sum: (abi.handle(abi::U64)?, abi.handle(abi::SUM)?),
            null_comm: abi.handle(abi::COMM_NULL)?,
            null_type: abi.handle(abi::DATATYPE_NULL)?,
            types: abi::TYPES
                .iter()
                .filter_map(|&(class, name)| Some((abi.handle(name)?, class)))
                .collect(),
            operators: abi::OPERATORS
                .iter()
                .map(|&(operator, name)| Some((abi.handle(name)?, operator)))
                .collect::<Option<_>>()?,
        })
    }
}

unsafe extern "C" fn never_copy(
    _: Handle,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    copies: &mut c_int,
) -> c_int {
    *copies = 0;
    0
}
