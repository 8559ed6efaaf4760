//! The combining loops, on vectors that fit in the caches: `cargo bench --bench kernels [FILTER]`.

use criterion::{Criterion, Throughput};
use raben::op::{BuiltIn, Reduction, Type};
use std::hint::black_box;
use std::time::Duration;

fn kernels(criterion: &mut Criterion) {
    for &operator in BuiltIn::ALL {
        let mut group = criterion.benchmark_group(operator.to_string());
        group.warm_up_time(Duration::from_millis(50)).measurement_time(Duration::from_millis(150));
        for &element in Type::ALL {
            let Ok(reduction) = Reduction::new(element, operator) else { continue };
            let bytes = (64_usize << 10).next_multiple_of(reduction.element_size());
            let (left, mut right) = (vec![0; bytes], vec![0; bytes]);
            group.throughput(Throughput::Bytes(bytes as u64)).bench_function(
                element.to_string(),
                |timer| {
                    timer.iter(|| reduction.combine(black_box(&left), black_box(&mut right)));
                },
            );
        }
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    kernels(&mut criterion);
    criterion.final_summary();
}
