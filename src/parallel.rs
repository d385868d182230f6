//! Work on all cores, or on the one thread that a build without `native` has.

#[cfg(feature = "native")]
use rayon::prelude::*;

/// Less work than this is done before the other threads would have woken.
#[cfg(feature = "native")]
const PARALLEL_FROM_BYTES: usize = 1 << 16;
#[cfg(feature = "native")]
const PARALLEL_FROM_ITEMS: usize = 32;

/// Maps `items`, which amount to about `bytes` of work.
#[cfg_attr(not(feature = "native"), allow(unused_variables))]
pub fn map<T: Sync, U: Send>(items: &[T], bytes: usize, map: impl Fn(&T) -> U + Sync + Send) -> Vec<U> {
    #[cfg(feature = "native")]
    if bytes >= PARALLEL_FROM_BYTES {
        return items.par_iter().map(map).collect();
    }
    items.iter().map(map).collect()
}

/// Maps `items`, each of which may be changed.
pub fn map_mut<T: Send, U: Send>(items: &mut [T], map: impl Fn(&mut T) -> U + Sync + Send) -> Vec<U> {
    #[cfg(feature = "native")]
    if items.len() >= PARALLEL_FROM_ITEMS {
        return items.par_iter_mut().with_min_len(PARALLEL_FROM_ITEMS / 2).map(map).collect();
    }
    items.iter_mut().map(map).collect()
}

/// Does two pieces of work, side by side where there are threads.
pub fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    #[cfg(feature = "native")]
    return rayon::join(a, b);
    #[cfg(not(feature = "native"))]
    (a(), b())
}
