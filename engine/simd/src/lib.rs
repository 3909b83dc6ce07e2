//! What the simulator and the statistics share: the choice of SIMD path and the lane count.

use fearless_simd::Level;
use std::sync::RwLock;

/// Traces that run side by side, one in each lane.
pub const LANES: usize = 128;

static CHOSEN: RwLock<Option<Level>> = RwLock::new(None);

/// The SIMD paths that this processor can run, fastest first. All give the same bits.
pub fn paths() -> Vec<(&'static str, Level)> {
    let mut found = Vec::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    {
        let best = Level::new();
        found.extend(best.as_avx512().map(|s| ("avx512", Level::Avx512(s))));
        found.extend(best.as_avx2().map(|s| ("avx2", Level::Avx2(s))));
        found.extend(best.as_sse4_2().map(|s| ("sse4.2", Level::Sse4_2(s))));
    }
    found.push(("portable", Level::baseline()));
    found
}

/// Makes every later computation use the named path. False if this processor lacks it.
pub fn choose(name: &str) -> bool {
    let Some((_, level)) = paths().into_iter().find(|(known, _)| *known == name) else {
        return false;
    };
    *CHOSEN.write().unwrap_or_else(|e| e.into_inner()) = Some(level);
    true
}

/// The level to hand to `fearless_simd::dispatch!`.
pub fn level() -> Level {
    CHOSEN
        .read()
        .unwrap_or_else(|e| e.into_inner())
        .unwrap_or_else(Level::new)
}

/// Asks for a value's cache line, without waiting for it. It does nothing on other processors.
#[inline(always)]
pub fn prefetch<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    safe_arch::prefetch_t1(_value);
}
