//! Leads the calls of an MPI library's Fortran bindings here.
//!
//! Open MPI's bindings, and parts of MPICH's, call the `PMPI_` functions. Those cannot be stood in
//! for, since profilers and programs rely on them to be the library's own. So the bindings' imports
//! of them are rewritten, as a preload would have had the loader write them.

use crate::loaded::{self, Object, find};
use libc::{Elf64_Rela, Elf64_Sym, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO};
use libc::{RTLD_DEFAULT, RTLD_NEXT};
use std::ffi::{CStr, c_void};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

const BINDINGS: [&str; 3] = ["libmpi_mpifh", "libmpi_usempi", "libmpifort"];

/// The tags of a dynamic section: its two tables of relocations with their sizes, and their names.
const RELOCATIONS: [(usize, usize); 2] = [(23, 2), (7, 8)];
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;

/// Only as the program starts, so that no rank does it sooner than another.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        let is_bindings = |object: &&Object| {
            BINDINGS.iter().any(|name| object.path.to_string_lossy().contains(name))
        };
        loaded::objects().iter().filter(is_bindings).for_each(|it| _ = unsafe { redirect(it) });
    }
    at_start
};

unsafe fn redirect(object: &Object) -> Option<()> {
    let own = loaded::own()?;
    let dynamic = with_exposed_provenance::<[usize; 2]>(object.segment(PT_DYNAMIC)?.start);
    let entries = (0..).map(|at| unsafe { *dynamic.add(at) }).take_while(|entry| entry[0] != 0);
    let value = |tag| entries.clone().find(|entry| entry[0] == tag).map(|entry| entry[1]);
    // Only some loaders have added the base.
    let table = |tag| {
        let address = value(tag).map(|at| if at < object.base { object.base + at } else { at });
        address.map(with_exposed_provenance::<c_void>)
    };
    let (symbols, strings) = (table(SYMBOLS)?.cast::<Elf64_Sym>(), table(STRINGS)?);
    for (start, size) in RELOCATIONS.iter().filter_map(|it| table(it.0).zip(value(it.1))) {
        for at in 0..size / size_of::<Elf64_Rela>() {
            let import = unsafe { &*start.cast::<Elf64_Rela>().add(at) };
            let symbol = unsafe { &*symbols.add((import.r_info >> 32) as usize) };
            let name = unsafe { CStr::from_ptr(strings.add(symbol.st_name as usize).cast()) };
            if let Some(name) = name.to_str().ok().filter(|name| name.starts_with("PMPI_"))
                && let Some(function) = find(own, &name[1..])
                && has_no_profiler(name, function)
            {
                unsafe { write(object, object.base + import.r_offset as usize, function) };
            }
        }
    }
    Some(())
}

/// A profiler's wrapper may call the bindings, and would then be called back.
fn has_no_profiler(inner: &str, own: usize) -> bool {
    let outer = &inner[1..];
    find(RTLD_DEFAULT, outer) == Some(own) && find(RTLD_NEXT, outer) == find(RTLD_NEXT, inner)
}

unsafe fn write(object: &Object, slot: usize, function: usize) {
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page_of = |address: usize| address - address % size;
    let protect = |rights| unsafe {
        libc::mprotect(with_exposed_provenance_mut(page_of(slot)), size, rights) == 0
    };
    let sealed = object.segment(PT_GNU_RELRO).unwrap_or_default();
    if protect(PROT_READ | PROT_WRITE) {
        unsafe { *with_exposed_provenance_mut(slot) = function };
    }
    if (sealed.start..page_of(sealed.end)).contains(&slot) {
        protect(PROT_READ);
    }
}
