//! The parts of TensorBoard's `Event` message that hold scalars. Decoding skips all other fields.

use gpuacct_units::period::Window;
use prost::{DecodeError, Message};

/// TensorFlow's numbers for the types of a tensor's elements.
const FLOAT: i32 = 1;
const DOUBLE: i32 = 2;
const INT32: i32 = 3;
const INT64: i32 = 9;

/// One logged number.
pub struct Scalar<'a> {
    pub tag: &'a str,
    pub time_ms: i64,
    pub step: i64,
    pub value: f64,
}

/// Decodes one record, and calls `visit` for each scalar in it.
pub fn scalars(record: &[u8], visit: &mut impl FnMut(Scalar)) -> Result<(), DecodeError> {
    let event = Event::decode(record)?;
    let time_ms = (event.wall_time_s * 1e3).round() as i64;
    if !(1..Window::ALL_TIME.end_ms).contains(&time_ms) {
        return Ok(());
    }
    for entry in event.summary.iter().flat_map(|summary| &summary.values) {
        let in_tensor = || entry.tensor.as_ref()?.only_number();
        if let Some(value) = entry.float.map(f64::from).or_else(in_tensor) {
            visit(Scalar { tag: &entry.tag, time_ms, step: event.step, value });
        }
    }
    Ok(())
}

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time_s: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Entry>,
}

/// PyTorch writes a scalar as a float by default, and TensorFlow 2 writes it as a tensor.
#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    float: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

/// Its elements are either in `raw` or in the list for their type.
#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    element_type: i32,
    #[prost(bytes = "vec", tag = "4")]
    raw: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    int32s: Vec<i32>,
    #[prost(int64, repeated, tag = "10")]
    int64s: Vec<i64>,
}

impl Tensor {
    /// None unless the tensor has exactly one element, and that is a number.
    fn only_number(&self) -> Option<f64> {
        match self.element_type {
            FLOAT => self.only(&self.floats, f32::from_le_bytes).map(f64::from),
            DOUBLE => self.only(&self.doubles, f64::from_le_bytes),
            INT32 => self.only(&self.int32s, i32::from_le_bytes).map(f64::from),
            INT64 => self.only(&self.int64s, i64::from_le_bytes).map(|number| number as f64),
            _ => None,
        }
    }

    fn only<T: Copy, const N: usize>(&self, list: &[T], from_raw: fn([u8; N]) -> T) -> Option<T> {
        match list {
            [only] => Some(*only),
            _ => self.raw[..].try_into().ok().map(from_raw),
        }
    }
}
