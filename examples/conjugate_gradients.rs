//! Fits a linear model by least squares, with the observations spread over the ranks.
//!
//! Conjugate gradients solves the normal equations AᵀA x = Aᵀb. Each rank holds some rows of A, so
//! a product with AᵀA is a local product and one allreduce. Every rank gets the same bits from it,
//! so all take the same steps and stop together, with no vote.
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/raben run -n 4 target/release/examples/conjugate_gradients
//! ```

use raben::op::Sum;
use raben::{Communicator, Error};

const OBSERVATIONS: usize = 20_000;
const FEATURES: usize = 200;

fn main() -> Result<(), Error> {
    let mut world = Communicator::from_env()?;
    let (weights, iterations) = fit(&mut world)?;
    if world.rank() == 0 {
        let error = distance(&weights, &true_weights());
        println!(
            "{} ranks, {iterations} iterations, {error:.1e} from the true weights",
            world.size()
        );
    }
    world.close()
}

fn fit(world: &mut Communicator) -> Result<(Vec<f64>, usize), Error> {
    let rows: Vec<_> =
        (world.rank()..OBSERVATIONS).step_by(world.size()).map(observation).collect();
    let mut times_normal_matrix = |vector: &[f64]| {
        let mut product = vec![0.0; FEATURES];
        rows.iter().for_each(|row| add_scaled(&mut product, dot(row, vector), row));
        world.allreduce(&mut product, Sum).map(|()| product)
    };

    // The targets are b = Aw for known weights w, so that the answer can be checked.
    let mut residual = times_normal_matrix(&true_weights())?;
    let (mut weights, mut direction) = (vec![0.0; FEATURES], residual.clone());
    let mut norm = dot(&residual, &residual);
    let (good_enough, mut iterations) = (norm * 1e-24, 0);
    while norm > good_enough {
        let product = times_normal_matrix(&direction)?;
        let step = norm / dot(&direction, &product);
        add_scaled(&mut weights, step, &direction);
        add_scaled(&mut residual, -step, &product);

        let previous = std::mem::replace(&mut norm, dot(&residual, &residual));
        direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + norm / previous * *d);
        iterations += 1;
    }
    Ok((weights, iterations))
}

/// Stands in for a row read from a file.
fn observation(row: usize) -> Vec<f64> {
    (1..=FEATURES).map(|feature| ((row * row + 1) as f64 * (feature as f64).sqrt()).sin()).collect()
}

fn true_weights() -> Vec<f64> {
    (0..FEATURES).map(|feature| (feature as f64).cos()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sum: &mut [f64], factor: f64, term: &[f64]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += factor * term);
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

#[test]
fn every_rank_finds_the_true_weights() {
    let fits = raben::threads(3, |mut world| fit(&mut world)).unwrap();
    assert!(fits.iter().all(|fit| *fit == fits[0]));
    assert!(distance(&fits[0].0, &true_weights()) < 1e-9);
}
