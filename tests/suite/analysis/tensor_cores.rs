//! What is not known of a kernel's use of the hardware is not said.

use serde_json::json;

use super::traces::*;

#[test]
fn a_product_without_a_mark_is_known_by_its_operands_or_not_at_all() {
    let mut trace = Trace::new();
    let kernels = [
        ("gemm_kernel", Some("c10::BFloat16")),
        ("fused_moe_kernel", None),
        ("my_matmul", Some("float")),
        ("implicit_convolve_sgemm", Some("c10::Half")),
    ];
    for ((kernel, operands), index) in kernels.into_iter().zip(0..) {
        *trace.operator("aten::mm", 1_000 * index, 50) = json!({"Input type": operands.map(|name| [name])});
        trace.kernel(kernel, 1_000 * index + 10, 1_000 * index + 20, 400 - 100 * index);
    }
    let report = json_report(&trace.saved(), &["trace.json"]);
    assert_eq!(columns(&report["kernels"], &["tensor_cores"]), json!([[true], [null], [false], [false]]));
    assert_eq!(json!([report["tensor_cores"]["share"], report["tensor_cores"]["unknown_share"]]), json!([0.4, 0.3]));
}

#[test]
fn an_occupancy_of_zero_and_a_missing_grid_are_unknown() {
    let device = |failed_us: u64, has_grid: bool| {
        let mut trace = Trace::new();
        for (name, start, duration, percent) in [("known", 10, 300, 50), ("failed", 310, failed_us, 0)] {
            let arguments = trace.kernel(name, start - 10, start, duration);
            if has_grid || name == "known" {
                (arguments["grid"], arguments["block"]) = (json!([1, 1, 1]), json!([32, 1, 1]));
                (arguments["blocks per SM"], arguments["est. achieved occupancy %"]) = (1.into(), percent.into());
            }
        }
        let report = json_report(&trace.saved(), &["trace.json"]);
        assert!(crate::pytorch::named(&report["kernels"], "failed")["occupancy"].is_null());
        json!([report["devices"][0]["occupancy"], report["devices"][0]["sm_efficiency"].is_null()])
    };
    assert_eq!(
        [device(100, true), device(900, true), device(100, false)],
        [json!([0.5, false]), json!([null, false]), json!([0.5, true])]
    );
}
