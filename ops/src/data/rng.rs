//! A counter-based generator: any stream can be reached without running through the ones before it.
//!
//! It is written out here because its bits are part of what a case id means, and must outlive any dependency.

/// A stream of random numbers (SplitMix64) from which independent streams can be derived.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rng(u64);

const INCREMENT: u64 = 0x9E37_79B9_7F4A_7C15;

#[inline(always)]
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

impl Rng {
    pub fn new(seed: u64) -> Rng {
        Rng(mix(seed))
    }

    /// The derived stream with this number.
    pub fn at(self, index: usize) -> Rng {
        Rng(mix(self.0 ^ mix((index as u64).wrapping_add(INCREMENT))))
    }

    /// The derived stream with this name.
    pub fn named(self, name: &str) -> Rng {
        name.bytes().fold(self, |rng, byte| rng.at(byte.into()))
    }

    #[inline(always)]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(INCREMENT);
        mix(self.0)
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        self.each(words, |rng| rng.bits().to_le_bytes());
        if !rest.is_empty() {
            rest.copy_from_slice(&self.bits().to_le_bytes()[..rest.len()]);
        }
    }

    /// [`Rng::normal`] times a deviation, for each value.
    pub fn fill_normal(&mut self, values: &mut [f64], deviation: f64) {
        self.each(values, |rng| deviation * rng.normal());
    }

    #[inline(always)]
    fn each<T>(&mut self, values: &mut [T], draw: impl Fn(&mut Rng) -> T) {
        let mut rng = *self;
        *self = crate::vectorized(
            #[inline(always)]
            move |_| {
                for value in values {
                    *value = draw(&mut rng);
                }
                rng
            },
        );
    }

    /// Uniform in `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.bits()) * count as u128) >> 64) as usize
    }

    /// Uniform in `min..=max`.
    pub fn int(&mut self, min: i64, max: i64) -> i64 {
        min + self.below((max - min + 1) as usize) as i64
    }

    /// 1 or -1.
    pub fn sign(&mut self) -> f64 {
        if self.bits() & 1 == 0 { 1.0 } else { -1.0 }
    }

    /// Uniform in [0, 1).
    pub fn uniform(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Bell-shaped with mean 0 and variance 1, within ±3.47: the sum of four uniform numbers.
    #[inline(always)]
    pub fn normal(&mut self) -> f64 {
        let bits = self.bits();
        let pairs = (bits & 0xFFFF_0000_FFFF) + ((bits >> 16) & 0xFFFF_0000_FFFF);
        (f64::from((pairs + (pairs >> 32)) as i32) - 2.0 * 65535.0) * (1.732_050_807_568_877_2 / 65536.0)
    }
}
