//! Where the bytes of a datatype's element lie, found by having the MPI library pack one.

use crate::abi::Handle;
use crate::library::Library;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

/// The most bytes that an element may span to be looked into: with no gaps, and with some.
const DENSE: usize = 4 << 20;
const SPARSE: usize = 4 << 10;

/// Counts the datatypes that were known and have been freed, since their handles come round again.
pub static FREED: AtomicUsize = AtomicUsize::new(0);

/// The offset and the length of each run of bytes, in the order that they are packed.
pub type Runs = Arc<[(usize, usize)]>;

/// There are none if they are not known. `pack` packs one element of `size` bytes.
pub fn runs(
    library: &Library,
    datatype: Handle,
    size: usize,
    pack: impl Fn(*const u8, &mut [u8]) -> bool,
) -> Runs {
    static KEY: OnceLock<c_int> = OnceLock::new();
    if let Some(runs) = known().get(&datatype) {
        return Arc::clone(runs);
    }
    let (mut start, mut span) = (0, 0);
    unsafe { (library.mpi.true_extent)(datatype, &mut start, &mut span) };
    let most = if (start, span as usize) == (0, size) { DENSE } else { SPARSE };
    let end =
        usize::try_from(start).map_or(usize::MAX, |start| start.saturating_add(span as usize));
    let is_worth_it = (1..=most).contains(&size) && end <= most;
    let runs: Runs = is_worth_it.then(|| probe(size, end, pack)).flatten().unwrap_or_default();

    let key = *KEY.get_or_init(|| Library::key(library.mpi.create_type_key, forget));
    unsafe { (library.mpi.set_type_attribute)(datatype, key, 0) };
    known().insert(datatype, Arc::clone(&runs));
    runs
}

/// Packs an element whose bytes say where they lie, one digit at a time.
fn probe(size: usize, end: usize, pack: impl Fn(*const u8, &mut [u8]) -> bool) -> Option<Runs> {
    let (mut places, mut packed) = (vec![0_u32; size], vec![0xff; size]);
    // MPICH leaves out the padding within a `long double`.
    (pack(vec![0; end].as_ptr(), &mut packed) && packed.iter().all(|&it| it == 0)).then_some(())?;
    for shift in (0..=end.max(1).ilog2()).step_by(8) {
        let digits = Vec::from_iter((0..end).map(|at| (at >> shift) as u8));
        pack(digits.as_ptr(), &mut packed).then_some(())?;
        places.iter_mut().zip(&packed).for_each(|(place, &it)| *place |= u32::from(it) << shift);
    }
    let runs = places.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0] as usize, run.len()));
    (runs.clone().count() <= SPARSE).then(|| runs.collect())
}

unsafe extern "C" fn forget(datatype: Handle, _: c_int, _: *mut c_void, _: usize) -> c_int {
    Library::get().map(|library| known().remove(&library.abi.clean(datatype)));
    FREED.fetch_add(1, Relaxed);
    0
}

/// The library may hold its own lock while it calls in here, so it is never called under this one.
fn known() -> MutexGuard<'static, BTreeMap<Handle, Runs>> {
    static KNOWN: Mutex<BTreeMap<Handle, Runs>> = Mutex::new(BTreeMap::new());
    crate::lock(&KNOWN)
}
