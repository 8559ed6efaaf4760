//! Borrows a Python object's memory, by the buffer protocol or by DLPack.

use crate::array::Array;
use crate::process::exception;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use pyo3::{ffi, intern};
use raben::device::Cuda;
use raben::op::Type;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{CStr, c_void};
use std::sync::{Mutex, PoisonError};

/// DLPack's kinds of device.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// Keeps an array's memory where it is. It must be dropped with the GIL, as Python objects are.
pub enum Loan {
    Buffer(Box<ffi::Py_buffer>),
    Capsule(#[expect(dead_code, reason = "its destructor gives the tensor back")] Py<PyAny>),
}

// SAFETY: a view is only ever released, and that takes the GIL.
unsafe impl Send for Loan {}
// SAFETY: nothing is done through a shared reference.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        if let Self::Buffer(view) = self {
            // SAFETY: it was filled by `PyObject_GetBuffer`, and this thread has the GIL.
            unsafe { ffi::PyBuffer_Release(&mut **view) }
        }
    }
}

#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    offset: u64,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

#[inline]
pub fn borrow(object: &Bound<PyAny>) -> PyResult<(Array, Loan)> {
    // SAFETY: the object is alive, and this thread has the GIL.
    if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 0 {
        return by_dlpack(object);
    }
    // All zeros would come from `calloc`, which is slower.
    let mut view = Box::new(ffi::Py_buffer { itemsize: 1, ..ffi::Py_buffer::new() });
    // SAFETY: as above.
    if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_RECORDS_RO) } != 0 {
        return Err(PyTypeError::new_err(format!(
            "the array has an unsupported dtype: {}",
            PyErr::fetch(object.py())
        )));
    }
    let (ffi::Py_buffer { buf, itemsize, readonly, ndim, format, shape, strides, .. }, loan) =
        (*view, Loan::Buffer(view));
    // SAFETY: the flags ask for a format, a shape and strides. No format stands for bytes.
    let format = if format.is_null() { b"B" } else { unsafe { CStr::from_ptr(format) }.to_bytes() };
    let native: &[u8] = if cfg!(target_endian = "little") { b"@=<" } else { b"@=>" };
    let code = match format
        .split_first()
        .filter(|(first, _)| native.contains(first))
        .map_or(format, |(_, rest)| rest)
    {
        b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => 0,
        b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"c" => 1,
        b"e" | b"f" | b"d" => 2,
        b"Zf" | b"Zd" => 5,
        b"?" => 6,
        // The names of fields are between colons.
        _ if format.split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O')) => {
            return Err(PyTypeError::new_err("an array of Python objects cannot travel"));
        }
        _ => u8::MAX,
    };
    // SAFETY: each has `ndim` entries.
    let axis =
        |at| unsafe { (*shape.add(at) as usize, (!strides.is_null()).then(|| *strides.add(at))) };
    let array = Array::new(buf.cast(), itemsize as usize, (0..ndim as usize).map(axis));
    Ok((
        Array { element: element(code, itemsize as usize), is_writable: readonly == 0, ..array },
        loan,
    ))
}

fn by_dlpack(object: &Bound<PyAny>) -> PyResult<(Array, Loan)> {
    let py = object.py();
    // SAFETY: it takes any object, and sets no error.
    let is_named = |capsule: &Bound<PyAny>, name: &CStr| unsafe { ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) } != 0;
    let mut stream = None;
    let capsule = match object {
        _ if is_named(object, c"dltensor") => object.clone(),
        _ if object.hasattr(intern!(py, "__dlpack__"))? => {
            check_torch_tensor(object)?;
            // The exporter makes this stream wait for its own work on the tensor.
            let place = object.call_method0(intern!(py, "__dlpack_device__"));
            if let Ok((CUDA | CUDA_MANAGED, device)) = place.and_then(|place| place.extract()) {
                stream = Some(stream_on(device)?);
            }
            let options = stream.map(|stream| ("stream", stream)).into_py_dict(py)?;
            let newer = options.copy()?;
            newer.set_item("max_version", (1, 0))?;
            let export = |options| object.call_method("__dlpack__", (), Some(options));
            export(&newer).or_else(|_| export(&options))?
        }
        _ => {
            return Err(PyTypeError::new_err(format!(
                "expected an array, and not {}",
                object.get_type().name()?
            )));
        }
    };
    // SAFETY: a capsule's name says what it points to, which lives as long as the capsule.
    let (tensor, flags) = unsafe {
        let pointer = |name: &CStr| {
            is_named(&capsule, name)
                .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        };
        let versioned = pointer(c"dltensor_versioned")
            .map(|one| &*one.cast::<Versioned>())
            .filter(|one| one.version[0] == 1);
        let found = versioned
            .map(|one| (&one.tensor, one.flags))
            .or_else(|| Some((&*pointer(c"dltensor")?.cast::<Tensor>(), 0)));
        found.ok_or_else(|| PyTypeError::new_err("`__dlpack__` did not give a tensor"))?
    };
    if !(stream.is_some() || [CPU, PINNED].contains(&tensor.device[0]))
        || tensor.lanes != 1
        || !tensor.bits.is_multiple_of(8)
    {
        return Err(PyTypeError::new_err(
            "the tensor must be on the CPU or a CUDA device, and have elements of whole bytes",
        ));
    }
    let size = usize::from(tensor.bits / 8);
    // SAFETY: each has `dimensions` entries.
    let axis = |at| unsafe {
        (
            *tensor.shape.add(at) as usize,
            (!tensor.strides.is_null()).then(|| *tensor.strides.add(at) as isize * size as isize),
        )
    };
    let array = Array::new(
        tensor.data.wrapping_add(tensor.offset as usize),
        size,
        (0..tensor.dimensions as usize).map(axis),
    );
    if tensor.data.is_null() && array.len > 0 {
        return Err(PyTypeError::new_err("the tensor has no memory"));
    }
    let array = match stream {
        Some(stream) => (array.on_cuda(stream))
            .ok_or_else(|| PyTypeError::new_err("a tensor on a GPU needs positive strides"))?,
        None => array,
    };
    // The two flags are for a tensor that is read-only, and for one that is a copy.
    Ok((
        Array { element: element(tensor.code, size), is_writable: flags & 3 == 0, ..array },
        Loan::Capsule(capsule.unbind()),
    ))
}

/// PyTorch exports these as though their memory held their values.
fn check_torch_tensor(object: &Bound<PyAny>) -> PyResult<()> {
    let Some(is_wrapper) = object.getattr_opt(intern!(object.py(), "_python_dispatch"))? else {
        return Ok(());
    };
    if is_wrapper.is_truthy()? {
        let name = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("a {name} only wraps its values")));
    } else if object.call_method0(intern!(object.py(), "is_neg"))?.is_truthy()? {
        return Err(PyTypeError::new_err("the tensor is a negated view: call `resolve_neg`"));
    }
    Ok(())
}

/// The stream that copies a device's tensors, so that their own can go on computing.
fn stream_on(device: usize) -> PyResult<usize> {
    static STREAMS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    match STREAMS.lock().unwrap_or_else(PoisonError::into_inner).entry(device) {
        Entry::Occupied(stream) => Ok(*stream.get()),
        Entry::Vacant(room) => Ok(*room.insert(Cuda::new_stream(device).map_err(exception)?)),
    }
}

/// From DLPack's code, and the bytes in an element.
#[inline]
fn element(code: u8, size: usize) -> Option<Type> {
    use Type::*;
    let by_size: &[Option<Type>] = match code {
        0 => &[Some(I8), Some(I16), Some(I32), Some(I64)],
        1 => &[Some(U8), Some(U16), Some(U32), Some(U64)],
        2 => &[None, Some(F16), Some(F32), Some(F64)],
        4 => &[None, Some(Bf16)],
        5 => &[None, None, None, Some(ComplexF32), Some(ComplexF64)],
        6 => &[Some(Bool)],
        _ => &[],
    };
    *by_size.get(size.trailing_zeros() as usize).filter(|_| size.is_power_of_two())?
}
