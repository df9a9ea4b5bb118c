//! The hash by which tensors are compared. Both the tap and conform compile this file.

/// Every step is one to one, so a change within one word always shows.
pub fn hash(bytes: &[u8]) -> u64 {
    let mix = |state: u64, word: u64| (state ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
    let (blocks, rest) = bytes.as_chunks::<64>();
    // The lanes do not wait for each other's multiplications.
    let mut lanes = [1, 2, 3, 4, 5, 6, 7, 8];
    for block in blocks {
        for (lane, word) in lanes.iter_mut().zip(block.as_chunks().0) {
            *lane = mix(*lane, u64::from_ne_bytes(*word));
        }
    }
    lanes.into_iter().chain(rest.iter().map(|&byte| byte.into())).fold(0, mix)
}
