//! A build's own routines for the types that we do not know.

use std::ffi::{c_char, c_int, c_void};

use conform_ops::{DType, Foreign};

use super::{
    Address, Unusable,
    api::{InitParams, text},
    library::Build,
};

/// `ggml_type_traits`.
#[repr(C)]
struct Traits {
    name: *const c_char,
    block_len: i64,
    interleave: i64,
    block_bytes: usize,
    is_quantized: bool,
    decode: Option<unsafe extern "C" fn(*const c_void, *mut f32, i64)>,
    encode: Option<unsafe extern "C" fn(*const f32, *mut c_void, i64)>,
}

/// Lists a library's own types, and encodes and decodes them.
pub struct Codec(&'static Build);

impl Codec {
    pub(crate) fn open(address: &Address) -> Result<Codec, Unusable> {
        Build::load(&address.files).map(|(build, _)| Codec(build))
    }

    pub(super) fn of(build: &'static Build) -> Codec {
        Codec(build)
    }

    /// Whether the library can encode one row of a type of its own, as writing to a cache needs.
    pub(super) fn has_row_encoder(&self, dtype: DType) -> bool {
        matches!(dtype, DType::Foreign(own) if self.traits(own.id()).is_some_and(|traits| traits.encode.is_some()))
    }

    /// Whether a value that is alone in its row comes back spread over the row, with its size kept.
    pub(super) fn rotates(&self, dtype: DType) -> bool {
        let mut row = vec![0f32; dtype.block_len().max(128)];
        row[1] = 1.0;
        let Ok((_, decoded)) = self.encode(dtype, row.len(), bytemuck::cast_slice(&row)) else { return false };
        let squares: Vec<f32> =
            bytemuck::pod_collect_to_vec::<u8, f32>(&decoded).iter().map(|value| value * value).collect();
        (0.5..2.0).contains(&squares.iter().sum::<f32>()) && squares.iter().all(|square| *square < 0.25)
    }

    /// The type with this id, if the library can decode it and we cannot.
    ///
    /// A library does not say how many types it has. Ask for each id in turn, from a process that is meant to be
    /// lost: past the last one, ggml aborts.
    pub fn foreign_type(&self, id: u16) -> Option<DType> {
        if self.0.is_legacy && id > super::legacy::LAST_OWN_TYPE {
            return None;
        }
        // Going up one at a time, ggml's own check ends the process before anything far from its table is read.
        let traits = (0..=id).fold(None, |_, id| self.traits(id))?;
        // SAFETY: the library has this id, and a type's name is a C string.
        let name = unsafe { text((self.0.api.type_name)(id.into())) };
        if self.0.is_legacy && !super::legacy::OWN_TYPES.contains(&&name[..]) {
            return None;
        }
        let foreign = Foreign::new(&name, id, traits.block_len as usize, traits.block_bytes);
        foreign.filter(|_| traits.is_quantized && traits.decode.is_some()).map(DType::Foreign)
    }

    /// `None` for an id that is retired.
    fn traits(&self, id: u16) -> Option<&Traits> {
        let api = &self.0.api;
        // SAFETY: only `new_tensor` checks the id in a release build, so it goes before any pointer is followed. The
        // size before it may be read from just beyond the table, and is 0 for a retired id, which must not be divided by.
        // The table is static.
        unsafe {
            let block_len = Some((api.blck_size)(id.into())).filter(|len| *len != 0)?;
            let mem_size = (api.tensor_overhead)();
            let context = (api.init)(InitParams { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true });
            (api.new_tensor_4d)(context, id.into(), block_len, 1, 1, 1);
            (api.free)(context);
            Some(&*(api.get_type_traits)(id.into()).cast())
        }
    }

    /// Encodes rows of f32 bytes in a type that [`Codec::foreign_type`] gave. Returns the blocks, and what they
    /// decode to as f32 bytes.
    pub fn encode(&self, dtype: DType, row_len: usize, values: &[u8]) -> Result<(Vec<u8>, Vec<u8>), String> {
        let DType::Foreign(foreign) = dtype else { return Err(format!("{dtype} is not a foreign type")) };
        let traits =
            self.foreign_type(foreign.id()).filter(|own| *own == dtype).and_then(|_| self.traits(foreign.id()));
        let traits = traits.ok_or_else(|| format!("the library has no such type as {dtype}"))?;
        let is_whole = row_len.is_multiple_of(dtype.block_len())
            && row_len.checked_mul(4).is_some_and(|row| values.len().is_multiple_of(row));
        if values.is_empty() || !is_whole {
            return Err(format!("the values are not whole rows of {row_len} in whole blocks of {dtype}"));
        }
        let (api, id, len) = (&self.0.api, c_int::from(foreign.id()), row_len as i64);
        let mut values: Vec<f32> = bytemuck::pod_collect_to_vec(values);
        // Blocks may have fields that need alignment, so a row is encoded into words.
        let (row_bytes, mut encoded) = (dtype.row_bytes(row_len), Vec::new());
        let (mut words, importance) = (vec![0u64; row_bytes.div_ceil(8)], vec![1.0; row_len]);
        for row in values.chunks_exact_mut(row_len) {
            // SAFETY: the type is as this library describes it, and the buffers hold one row each.
            unsafe {
                let blocks = words.as_mut_ptr().cast();
                (api.quantize_init)(id);
                match traits.encode {
                    Some(encode) => encode(row.as_ptr(), blocks, len),
                    None => _ = (api.quantize_chunk)(id, row.as_ptr(), blocks, 0, 1, len, importance.as_ptr()),
                }
                traits.decode.ok_or("the library cannot decode it")?(blocks, row.as_mut_ptr(), len);
            }
            encoded.extend(&bytemuck::cast_slice(&words)[..row_bytes]);
        }
        if !values.iter().all(|value| value.is_finite()) {
            return Err("the library's own routines turn finite values into ones that are not".to_owned());
        }
        Ok((encoded, bytemuck::cast_slice(&values).to_vec()))
    }
}
