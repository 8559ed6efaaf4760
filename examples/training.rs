//! Data-parallel training, with each layer's gradient averaged while the layers below are computed.
//!
//! A small network learns a made-up function. Each rank takes its share of every batch. All ranks
//! get the same bits from each average, so their weights never drift apart.
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/raben run -n 4 target/release/examples/training
//! ```

use raben::call::Allreduce;
use raben::op::Mean;
use raben::{Communicator, Error};

const WIDTH: usize = 32;
const LAYERS: usize = 3;
const BATCH: usize = 48;
const RATE: f32 = 0.02;

/// One row of weights after another.
type Layer = Vec<f32>;
type Vector = [f32; WIDTH];

fn main() -> Result<(), Error> {
    let mut world = Communicator::from_env()?;
    let (_, losses) = train(&mut world, 1000)?;
    if world.rank() == 0 {
        println!("the loss went from {:.4} to {:.4}", losses[0], losses[losses.len() - 1]);
    }
    world.close()
}

fn train(world: &mut Communicator, steps: usize) -> Result<(Vec<Layer>, Vec<f32>), Error> {
    let (teacher, mut layers, mut losses) = (network(1), network(2), Vec::new());
    let mut gradients = layers.clone();
    for step in 0..steps {
        let samples = (0..BATCH.div_ceil(world.size())).map(|n| n * world.size() + world.rank());
        let input = |sample| std::array::from_fn(|at| noise((step * BATCH + sample) * WIDTH + at));
        let passes: Vec<_> = samples.map(|sample| forward(&layers, input(sample))).collect();
        let error = |pass: &Vec<Vector>| {
            let target = forward(&teacher, pass[0])[LAYERS];
            std::array::from_fn(|at| pass[LAYERS][at] - target[at])
        };
        let mut errors: Vec<Vector> = passes.iter().map(error).collect();
        let mut loss = [errors.iter().flatten().map(|e| e * e).sum::<f32>() / errors.len() as f32];

        // Each layer is one bucket. The scope ends when all of them have been averaged.
        world.scope(|scope| {
            for (index, gradient) in gradients.iter_mut().enumerate().rev() {
                gradient.fill(0.0);
                for (error, pass) in errors.iter_mut().zip(&passes) {
                    *error = backward(&layers[index], &pass[index..], error, gradient);
                }
                drop(scope.start(Allreduce::in_place(gradient, Mean)));
            }
            scope.run(Allreduce::in_place(&mut loss, Mean)).map(drop)
        })?;

        for (weight, gradient) in layers.iter_mut().flatten().zip(gradients.iter().flatten()) {
            *weight -= RATE * gradient / errors.len() as f32;
        }
        losses.push(loss[0]);
    }
    Ok((layers, losses))
}

/// The input, and then each layer's output.
fn forward(layers: &[Layer], input: Vector) -> Vec<Vector> {
    layers.iter().fold(vec![input], |mut pass, layer| {
        let input = pass[pass.len() - 1];
        let dot = |row: usize| layer[row * WIDTH..].iter().zip(input).map(|(w, x)| w * x).sum();
        pass.push(std::array::from_fn(|row| f32::tanh(dot(row))));
        pass
    })
}

/// Adds to the layer's gradient, and returns the error of its input.
fn backward(layer: &Layer, pass: &[Vector], error: &Vector, gradient: &mut Layer) -> Vector {
    let (input, output, mut below) = (pass[0], pass[1], [0.0; WIDTH]);
    for (at, (weight, gradient)) in layer.iter().zip(gradient).enumerate() {
        let (row, column) = (at / WIDTH, at % WIDTH);
        let slope = error[row] * (1.0 - output[row] * output[row]);
        *gradient += slope * input[column];
        below[column] += slope * weight;
    }
    below
}

fn network(seed: usize) -> Vec<Layer> {
    let weight = |layer, at| noise((seed << 40) + layer * WIDTH * WIDTH + at) * 0.3;
    (0..LAYERS).map(|layer| (0..WIDTH * WIDTH).map(|at| weight(layer, at)).collect()).collect()
}

/// From -1 to 1.
fn noise(seed: usize) -> f32 {
    let mixed = (seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as f32 / 8_388_608.0 - 1.0
}

#[test]
fn three_ranks_learn_what_one_does_and_stay_identical() {
    let [one, three] =
        [1, 3].map(|ranks| raben::threads(ranks, |mut w| train(&mut w, 200)).unwrap());
    assert!(three.iter().all(|rank| *rank == three[0]));
    let (alone, together) = (&one[0].1, &three[0].1);
    assert!(together[199] < together[0] / 2.0, "{together:?}");
    assert!((together[199] - alone[199]).abs() < 1e-3 * alone[199]);
}
