//! Our decoders against independent ones, bit for bit. `golden/README.md` says where the vectors come from.

use conform_ops::DType;
use sha2::{Digest, Sha256};

#[test]
fn every_type_matches_its_golden_vector() {
    for dtype in DType::WEIGHTS {
        let path = format!("{}/../golden/decoders/{dtype}.json", env!("CARGO_MANIFEST_DIR"));
        let golden: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let stream = (0..).flat_map(|index| Sha256::digest(format!("{dtype}:{index}")));
        let bytes: Vec<u8> = stream.take(dtype.row_bytes(golden["elements"].as_u64().unwrap() as usize)).collect();
        let canonical = |value: f64| if value.is_nan() { 0x7FC0_0000 } else { (value as f32).to_bits() };
        let bits: Vec<u32> = conform_reference::decode(dtype, &bytes).into_iter().map(canonical).collect();

        for (index, word) in golden["first"].as_str().unwrap().split(' ').enumerate() {
            assert_eq!(format!("{:08x}", bits[index]), word, "{dtype}, value {index}");
        }
        let sum = Sha256::digest(bits.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>());
        assert_eq!(format!("{sum:x}"), golden["sha256"].as_str().unwrap(), "{dtype}");
    }
}
