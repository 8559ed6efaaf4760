//! The three ways in which MPI libraries spell their constants.

use crate::datatype::Class;
use crate::loaded::symbol;
use raben::op::BuiltIn;
use std::ffi::c_int;

pub type Handle = usize;

/// A handle under MPICH, under the standard ABI, and as a symbol of Open MPI's after `ompi_mpi_`.
pub type Name = (u32, u16, &'static str);

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    /// Intel MPI's too.
    Mpich,
    Standard,
    OpenMpi,
}

/// The classes of error that a call can raise.
#[derive(Clone, Copy)]
pub enum Fault {
    Buffer,
    Count,
    Root,
    Other,
}

pub const COMM_NULL: Name = (0x0400_0000, 0x100, "comm_null");
pub const COMM_WORLD: Name = (0x4400_0000, 0x101, "comm_world");
pub const COMM_SELF: Name = (0x4400_0001, 0x102, "comm_self");
pub const DATATYPE_NULL: Name = (0x0c00_0000, 0x200, "datatype_null");
pub const BYTE: Name = (0x4c00_010d, 0x247, "byte");
pub const U64: Name = (0x4c00_083e, 0x259, "uint64_t");
pub const SUM: Name = (0x5800_0003, 0x21, "op_sum");

/// Those with `None` are not for reductions.
pub const OPERATORS: [(Option<BuiltIn>, Name); 15] = [
    (Some(BuiltIn::Sum), SUM),
    (Some(BuiltIn::Product), (0x5800_0004, 0x24, "op_prod")),
    (Some(BuiltIn::Min), (0x5800_0002, 0x22, "op_min")),
    (Some(BuiltIn::Max), (0x5800_0001, 0x23, "op_max")),
    (Some(BuiltIn::And), (0x5800_0005, 0x30, "op_land")),
    (Some(BuiltIn::Or), (0x5800_0007, 0x31, "op_lor")),
    (Some(BuiltIn::Xor), (0x5800_0009, 0x32, "op_lxor")),
    (Some(BuiltIn::BitAnd), (0x5800_0006, 0x28, "op_band")),
    (Some(BuiltIn::BitOr), (0x5800_0008, 0x29, "op_bor")),
    (Some(BuiltIn::BitXor), (0x5800_000a, 0x2a, "op_bxor")),
    (Some(BuiltIn::MinLoc), (0x5800_000b, 0x38, "op_minloc")),
    (Some(BuiltIn::MaxLoc), (0x5800_000c, 0x39, "op_maxloc")),
    (None, (0x1800_0000, 0x20, "op_null")),
    (None, (0x5800_000d, 0x3c, "op_replace")),
    (None, (0x5800_000e, 0x3d, "op_no_op")),
];

pub const TYPES: [(Class, Name); 54] = [
    (Class::Signed, (0x4c00_0118, 0x244, "signed_char")),
    (Class::Signed, (0x4c00_0203, 0x208, "short")),
    (Class::Signed, (0x4c00_0405, 0x209, "int")),
    (Class::Signed, (0x4c00_0807, 0x20a, "long")),
    (Class::Signed, (0x4c00_0809, 0x20b, "long_long_int")),
    (Class::Signed, (0x4c00_0137, 0x240, "int8_t")),
    (Class::Signed, (0x4c00_0238, 0x248, "int16_t")),
    (Class::Signed, (0x4c00_0439, 0x250, "int32_t")),
    (Class::Signed, (0x4c00_083a, 0x258, "int64_t")),
    (Class::Signed, (0x4c00_0843, 0x201, "aint")),
    (Class::Signed, (0x4c00_0844, 0x203, "offset")),
    (Class::Signed, (0x4c00_0845, 0x202, "count")),
    (Class::Signed, (0x4c00_041b, 0x219, "integer")),
    (Class::Signed, (0x4c00_012d, 0x2c1, "integer1")),
    (Class::Signed, (0x4c00_022f, 0x2c9, "integer2")),
    (Class::Signed, (0x4c00_0430, 0x2d1, "integer4")),
    (Class::Signed, (0x4c00_0831, 0x2d9, "integer8")),
    (Class::Unsigned, BYTE),
    (Class::Unsigned, (0x4c00_0102, 0x245, "unsigned_char")),
    (Class::Unsigned, (0x4c00_0204, 0x20c, "unsigned_short")),
    (Class::Unsigned, (0x4c00_0406, 0x20d, "unsigned")),
    (Class::Unsigned, (0x4c00_0808, 0x20e, "unsigned_long")),
    (Class::Unsigned, (0x4c00_0819, 0x20f, "unsigned_long_long")),
    (Class::Unsigned, (0x4c00_013b, 0x241, "uint8_t")),
    (Class::Unsigned, (0x4c00_023c, 0x249, "uint16_t")),
    (Class::Unsigned, (0x4c00_043d, 0x251, "uint32_t")),
    (Class::Unsigned, U64),
    (Class::Float, (0x4c00_040a, 0x210, "float")),
    (Class::Float, (0x4c00_080b, 0x214, "double")),
    (Class::Float, (0x4c00_041c, 0x21a, "real")),
    (Class::Float, (0x4c00_081f, 0x21c, "dblprec")),
    (Class::Float, (0x4c00_0427, 0x2d2, "real4")),
    (Class::Float, (0x4c00_0829, 0x2da, "real8")),
    (Class::Complex, (0x4c00_0840, 0x212, "c_float_complex")),
    (Class::Complex, (0x4c00_1041, 0x216, "c_double_complex")),
    (Class::Complex, (0x4c00_0834, 0x213, "cxx_cplex")),
    (Class::Complex, (0x4c00_1035, 0x217, "cxx_dblcplex")),
    (Class::Complex, (0x4c00_081e, 0x21b, "cplex")),
    (Class::Complex, (0x4c00_1022, 0x21d, "dblcplex")),
    (Class::Complex, (0x4c00_0828, 0x2db, "complex8")),
    (Class::Complex, (0x4c00_102a, 0x2e3, "complex16")),
    (Class::Bool, (0x4c00_013f, 0x238, "c_bool")),
    (Class::Bool, (0x4c00_0133, 0x239, "cxx_bool")),
    (Class::FloatAndInt, (0x8c00_0000, 0x228, "float_int")),
    (Class::FloatAndInt, (0x8c00_0001, 0x229, "double_int")),
    (Class::SignedAndInt, (0x8c00_0002, 0x22a, "long_int")),
    (Class::SignedAndInt, (0x8c00_0003, 0x22c, "short_int")),
    (Class::TwoSigned, (0x4c00_0816, 0x22b, "2int")),
    (Class::TwoSigned, (0x4c00_0820, 0x232, "2integer")),
    (Class::TwoFloats, (0x4c00_0821, 0x230, "2real")),
    (Class::TwoFloats, (0x4c00_1023, 0x231, "2dblprec")),
    (Class::Other, (0x4c00_0101, 0x243, "char")),
    (Class::Other, (0x4c00_011a, 0x21e, "character")),
    (Class::Logical, (0x4c00_041d, 0x218, "logical")),
];

impl Abi {
    pub fn detect() -> Option<Self> {
        let (mut major, mut minor, mut text, mut len) = (-1, -1, [0_u8; 8192], 0);
        if let Some(function) = symbol("PMPI_Abi_get_version") {
            unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int>(
                    function,
                )(&mut major, &mut minor)
            };
        }
        let function = symbol("PMPI_Get_library_version")?;
        unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(*mut u8, &mut c_int) -> c_int>(
                function,
            )(text.as_mut_ptr(), &mut len)
        };
        let text = String::from_utf8_lossy(&text);
        match major {
            1 => Some(Self::Standard),
            2.. => None,
            _ if symbol("ompi_mpi_comm_world").is_some() => Some(Self::OpenMpi),
            _ => ["MPICH", "Intel(R) MPI", "MVAPICH"]
                .iter()
                .any(|name| text.contains(name))
                .then_some(Self::Mpich),
        }
    }

    pub fn handle(self, (mpich, standard, open_mpi): Name) -> Option<Handle> {
        match self {
            Self::Mpich => Some(mpich as usize),
            Self::Standard => Some(standard.into()),
            Self::OpenMpi => symbol(&format!("ompi_mpi_{open_mpi}")),
        }
    }

    /// Drops the bits that are no part of a handle.
    #[inline]
    pub fn clean(self, handle: Handle) -> Handle {
        if self == Self::Mpich { handle & 0xffff_ffff } else { handle }
    }

    #[inline]
    pub fn in_place(self) -> usize {
        if self == Self::Mpich { usize::MAX } else { 1 }
    }

    pub fn any_source(self) -> c_int {
        if self == Self::Mpich { -2 } else { -1 }
    }

    /// Which `int` of a status has the source.
    pub fn source_in_status(self) -> usize {
        if self == Self::Mpich { 2 } else { 0 }
    }

    pub fn code(self, fault: Fault) -> c_int {
        let shift = c_int::from(self != Self::Mpich);
        match fault {
            Fault::Buffer => 1,
            Fault::Count => 2,
            Fault::Root => 7 + shift,
            Fault::Other => 15 + shift,
        }
    }
}
