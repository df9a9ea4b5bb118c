//! The oracle of each light op: its result's values in order, from those of its sources.

mod copies;
mod dots;
mod images;
mod mixing;
mod patterns;
mod pointwise;
mod rows;
mod scans;

use conform_ops::{DType, Op};

use super::values::{Call, Values, places};
use crate::{
    Unjudged,
    precision::{Bounded, exact, light, storage},
};

/// An op that computes its values. They are given in f32, before they are stored.
fn computed(call: &Call) -> Result<Vec<Bounded>, Unjudged> {
    Ok(match call.op {
        Op::Add => pointwise::binary(call, |x, y| x + y),
        Op::Sub => pointwise::binary(call, |x, y| x - y),
        Op::Mul => pointwise::binary(call, |x, y| x * y),
        Op::Div => pointwise::binary(call, |x, y| x / y),
        Op::AddId => pointwise::add_id(call)?,
        Op::Glu | Op::SwigluClamp => pointwise::glu(call),
        Op::Sum => vec![Bounded::sum(call.sources[0].data.iter().copied())],
        Op::SumRows => rows::sums(call).collect(),
        Op::Mean => rows::sums(call).map(|sum| sum / exact(call.sources[0].shape[0] as f64)).collect(),
        Op::Cumsum => rows::cumsum(call),
        Op::Norm => rows::norm(call),
        Op::GroupNorm => rows::group_norm(call),
        Op::RmsNorm => rows::rms_norm(call),
        Op::L2Norm => rows::l2_norm(call),
        Op::Rope => rows::rope(call),
        Op::Acc => copies::part(call, |old, new| old + new),
        Op::Arange => patterns::arange(call),
        Op::Col2im1d => images::col2im_1d(call),
        Op::Conv2d => images::conv_2d(call),
        Op::Conv2dDw => images::conv_2d_dw(call),
        Op::ConvTranspose1d => images::conv_transpose_1d(call),
        Op::Pool1d | Op::Pool2d => images::pool(call),
        Op::Upscale => images::upscale(call),
        Op::RwkvWkv6 | Op::GatedLinearAttn => scans::linear_attention(call),
        Op::RwkvWkv7 => scans::rwkv_wkv7(call),
        Op::SolveTri => scans::solve_tri(call),
        Op::LightningIndexer => mixing::lightning_indexer(call),
        Op::Dsv4HcComb => mixing::hc_comb(call),
        Op::Dsv4HcPre => mixing::hc_pre(call),
        Op::Dsv4HcPost => mixing::hc_post(call),
        _ => pointwise::function(call)?,
    })
}

/// An op that only moves values, with the type that they had. `None` for any other.
fn moved(call: &Call) -> Result<Option<(DType, Vec<Bounded>)>, Unjudged> {
    let values = match call.op {
        Op::Cpy | Op::Cont | Op::Dup => call.sources[0].data.clone(),
        Op::Concat => copies::concat(call),
        Op::Repeat => call.each(|place| call.sources[0].repeated(place)),
        Op::Set => copies::part(call, |_, new| new),
        Op::GetRows => copies::get_rows(call)?,
        Op::Pad => patterns::pad(call),
        Op::PadReflect1d => patterns::pad_reflect_1d(call),
        Op::Roll => patterns::roll(call),
        Op::Tri => patterns::tri(call),
        Op::Diag => patterns::diag(call),
        Op::DiagMaskInf => patterns::diag_mask_inf(call),
        Op::Fill => return Ok(Some((DType::F32, call.each(|_| exact(call.params.real(0)))))),
        Op::Im2col => return Ok(Some((call.sources[1].dtype, images::im2col(call)))),
        Op::SetRows => return Ok(Some((call.dtype, copies::set_rows(call)?))),
        _ => return Ok(None),
    };
    Ok(Some((call.sources[0].dtype, values)))
}

/// Values of one type as they read back from a tensor of another, whose rows are this long.
fn converted(values: Vec<Bounded>, from: DType, to: DType, row_len: usize) -> Vec<Bounded> {
    let numbers = |values: &[Bounded]| values.iter().map(|one| one.value).collect::<Vec<f64>>();
    match to {
        _ if from == to => values.into_iter().map(|value| storage::moved(to, value)).collect(),
        DType::I32 => values
            .into_iter()
            .map(|value| if value.value.abs() < 2e9 { value.stepped(f64::trunc) } else { Bounded::ANY })
            .collect(),
        _ if from == DType::I32 => values.into_iter().map(|value| Bounded::constant(value.value)).collect(),
        _ if !to.is_quantized() => {
            values.into_iter().map(|value| settled(storage::moved(from, value).stored(to))).collect()
        }
        _ if DType::CACHE.contains(&to) => {
            numbers(&values).chunks(to.block_len()).flat_map(|block| storage::quantized(to, block)).collect()
        }
        _ => numbers(&values).chunks(row_len).flat_map(|row| storage::searched(to, row)).collect(),
    }
}

/// An infinity is exact. No f32 operands overflow f64, so it comes from a mask, or from the logarithm of a zero.
fn settled(value: Bounded) -> Bounded {
    if value.value.is_infinite() { exact(value.value) } else { value }
}

/// What computing in the result's own 16-bit type adds to each value's error.
fn narrow_errors(call: &Call) -> Result<Vec<f64>, Unjudged> {
    let mut alone = Call { shortcuts: Default::default(), ..call.clone() };
    alone.sources.iter_mut().flat_map(|source| &mut source.data).for_each(|value| value.error = 0.0);
    let own = computed(&alone)?.into_iter().zip(places(call.shape));
    Ok(own
        .map(|(value, place)| light::narrow_error(call.dtype, value, call.sources[0].repeated(place).value))
        .collect())
}

pub(super) fn evaluate(call: &Call) -> Result<Vec<Bounded>, Unjudged> {
    if let Some((from, values)) = moved(call)? {
        return Ok(converted(values, from, call.dtype, call.shape[0]));
    }
    let mut values = computed(call)?;
    if call.is_coarse() && call.dtype != DType::F32 {
        values.iter_mut().zip(narrow_errors(call)?).for_each(|(value, error)| *value = value.widened(error));
    }
    // A fused kernel may go on in its accumulator.
    let dtype = if call.shortcuts.f16_accumulator { DType::F16 } else { call.dtype };
    let can_overflow = matches!(call.op, Op::Exp | Op::Expm1);
    Ok(values
        .into_iter()
        .map(|value| if can_overflow { value.stored(dtype) } else { settled(value.stored(dtype)) })
        .collect())
}

/// A value of a tensor of indices, which must be under a count.
fn index(id: Bounded, count: usize) -> Result<usize, Unjudged> {
    if (0.0..count as f64).contains(&id.value) { Ok(id.value as usize) } else { Err(Unjudged::Index) }
}
