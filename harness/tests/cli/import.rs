//! `--import`: the cases of test-backend-ops.

use crate::support::{Folder, Run, conform_on, installed};

/// One line for each form of each op that no suite has.
const LOG: &str = "Backend 1/1: CPU
  MUL_MAT(type_a=q4_K,type_b=f32,m=16,n=9,k=256,bs=[2,3],nr=[1,2],per=[0,3,2,1],k_v=0,o=1): \x1B[1;31mFAIL\x1B[0m
  MUL_MAT_ID(type_a=q8_0,type_b=f32,n_mats=8,n_used=2,b=1,m=32,n=5,k=64): OK
  FLASH_ATTN_EXT(hsk=96,hsv=64,nh=1,nr23=[4,1],kv=40,nb=3,mask=1,sinks=1,max_bias=8.000000,logit_softcap=0.000000,\
   prec=f32,type_K=f16,type_V=f16,permute=[0,2,1,3],v_is_view_of_k=1): OK
  ROPE(type=f16,ne_a=[80,4,3,1],n_dims=80,mode=24,n_ctx=512,fs=1.424500,ef=0.746500,af=1.424500,ff=1,v=1,inplace=1): OK
  SOFT_MAX(type=f32,ne=[15,4,3,2],mask=1,sinks=0,m_prec=f16,nr23=[1,1],scale=0.100000,max_bias=0.000000,inplace=1): OK
  RMS_NORM(type=f32,ne=[64,6,4,2],v=1,eps=0.100000,inplace=0): OK
  SET_ROWS(type=q4_K,type_idx=i32,ne=[256,5,2,1],nr23=[2,3],r=2,v=1): OK
  GET_ROWS(type=q5_0,n=64,m=5,r=4,be1=3,be2=1,v=1): OK
  SWIGLU(type=f16,ne_a=[17,2,2,2],v=1,swapped=1): OK
  OUT_PROD(type=f32,ne=[1,1,8,1],nr=[1,1,1,1],nf=1): OK
";

#[test]
fn a_log_runs_however_it_was_saved_and_what_is_left_out_is_counted() {
    let (Some(native), folder) = (installed("native"), Folder::new()) else { return };
    folder.write("plain.log", LOG);
    let wide =
        format!("\u{FEFF}{}", LOG.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    std::fs::write(folder.path("wide.log"), wide).unwrap();
    let run = Run::of(folder.within(conform_on(&native, "run --backend ggml:CPU --import plain.log"))).exits(0);
    assert_eq!(run.column("results", "verdict"), ["pass"; 9], "{}", run.stdout);
    assert!(run.json["warnings"].to_string().contains("1 OUT_PROD"));
    assert_eq!(
        folder.run("list --import wide.log").exits(0).stdout.lines().collect::<Vec<_>>(),
        run.column("results", "case")
    );
}

#[test]
fn a_file_with_nothing_to_run_is_not_clean() {
    let folder = Folder::new();
    folder.write("other.log", "OUT_PROD(type=f32): OK");
    folder.write("prose.log", "all tests passed");
    folder.run("run --import other.log").exits(125);
    folder.run("run --import prose.log").exits(2);
    folder.run("run --import missing.log").exits(2);
}

#[test]
fn a_failing_line_that_cannot_be_imported_is_not_clean() {
    let folder = Folder::new();
    folder.write(
        "ci.log",
        "  RMS_NORM(type=f32,ne=[64,5,1,1],v=0,eps=0.1): OK\n  OUT_PROD(type=f32,ne=[8,1,1,1]): FAIL\n",
    );
    let run = "run --backend cpu:portable --import ci.log";
    let lost = "1 failing case of the log could not be imported, such as OUT_PROD(type=f32,ne=[8,1,1,1])";
    assert!(folder.run(&format!("{run} --json r.json")).exits(125).stderr.contains(lost));
    assert!(folder.run("run --resume r.json").exits(125).stderr.contains(lost));
    folder.write("known.toml", "");
    assert!(folder.run("report r.json --baseline known.toml").exits(125).stderr.contains(lost));
    folder.run(&format!("{run} --op rms_norm")).exits(0);
}
