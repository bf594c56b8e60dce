// Oarlock from Rust, with nothing but its C API: a quantized layer, attention and a singular value decomposition.

use std::ffi::{c_char, c_void, CStr};
use std::ptr::{null, null_mut};

#[repr(C)]
struct View {
    data: *const c_void,
    dtype: i32,
    rank: i32,
    place: i32,
    device: i32,
    shape: [i64; 8],
    strides: [i64; 8],
}

#[repr(C)]
struct PackOptions {
    size: usize,
    storage: i64,
    group_size: i64,
    scale_type: i64,
    search_scales: i32,
    zero_points: i32,
    calibration: Any,
}

type Any = *const c_void;

#[link(name = "oarlock")]
extern "C" {
    fn oarlock_last_error() -> *const c_char;
    fn oarlock_array(data: Any, dtype: i32, rank: i32, shape: *const i64) -> View;
    fn oarlock_pack(values: &View, options: &PackOptions, context: Any, weight: *mut *mut c_void) -> i32;
    fn oarlock_linear(x: &View, weight: Any, y: &View, options: Any, context: Any) -> i32;
    fn oarlock_weight_free(weight: *mut c_void);
    fn oarlock_attention(q: &View, k: &View, v: &View, out: &View, options: Any, context: Any) -> i32;
    fn oarlock_svd(a: &View, u: &View, s: &View, vh: &View, options: Any, context: Any) -> i32;
}

fn view(values: &mut [f32], shape: &[i64]) -> View {
    const F32: i32 = 100;
    unsafe { oarlock_array(values.as_mut_ptr().cast(), F32, shape.len() as i32, shape.as_ptr()) }
}

fn check(status: i32) {
    assert!(status == 0, "{:?}", unsafe { CStr::from_ptr(oarlock_last_error()) });
}

fn main() {
    const INT4: i64 = 7;
    let (mut values, mut zeros) = ([-8.0, 0.0, 0.0, 4.0], [0.0; 4]);
    let (mut y, mut mixed, mut u, mut s, mut vh) = ([0.0; 4], [0.0; 4], [0.0; 4], [0.0; 2], [0.0; 4]);
    let (x, product) = (view(&mut values, &[2, 2]), view(&mut y, &[2, 2]));
    let options = PackOptions { size: std::mem::size_of::<PackOptions>(), storage: INT4, ..unsafe { std::mem::zeroed() } };
    let mut weight = null_mut();
    unsafe {
        check(oarlock_pack(&x, &options, null(), &mut weight));
        check(oarlock_linear(&x, weight, &product, null(), null()));
        oarlock_weight_free(weight);
        check(oarlock_attention(&view(&mut zeros, &[2, 2]), &x, &product, &view(&mut mixed, &[2, 2]), null(), null()));
        check(oarlock_svd(&x, &view(&mut u, &[2, 2]), &view(&mut s, &[2]), &view(&mut vh, &[2, 2]), null(), null()));
    }
    println!("{y:?} {mixed:?} {s:?}");
}
