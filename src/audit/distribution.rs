//! Whether two sets of trials could have come from one distribution: a permutation test on the likeness of texts.

use super::pairing::{Pair, Pairing};
use crate::evidence::{Case, Run, Status};
use rand::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

const PERMUTATIONS: u32 = 999;
const SEED: u64 = 1;
const CHARACTERS: usize = 100;
const TRIALS_MAX: usize = 32;

/// The result of testing whether two runs' answers could come from one distribution.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct SameDistribution {
    /// A small value shows that the distributions differ. A large one does not show that they are the same.
    pub p: f64,
    /// The cases with enough trials to take part.
    pub cases: usize,
    /// How often the trials were shuffled between the runs.
    pub permutations: u32,
    /// The seed of the shuffles.
    pub seed: u64,
}

/// One case: how alike each two of its trials are, and which trials count as the first run's.
struct Likeness {
    kernel: Vec<Vec<f64>>,
    order: Vec<usize>,
    of_first: usize,
}

/// None unless some case has three or more trials between the runs. The runs must have kept all their text.
pub fn same_distribution(a: &Run, b: &Run) -> Option<SameDistribution> {
    let mut cases: Vec<_> = Pairing::new(a, b).pairs().filter_map(|(_, pair)| Likeness::of(pair)).collect();
    if cases.is_empty() {
        return None;
    }
    let statistic = |cases: &[Likeness]| cases.iter().map(Likeness::gap).sum::<f64>();
    let observed = statistic(&cases);
    let mut rng = StdRng::seed_from_u64(SEED);
    let mut as_large = 0;
    for _ in 0..PERMUTATIONS {
        for case in &mut cases {
            case.order.shuffle(&mut rng);
        }
        as_large += u32::from(statistic(&cases) >= observed - 1e-9);
    }
    let p = f64::from(1 + as_large) / f64::from(1 + PERMUTATIONS);
    Some(SameDistribution { p, cases: cases.len(), permutations: PERMUTATIONS, seed: SEED })
}

/// The first characters of each answer.
fn beginnings(case: &Case) -> Vec<Vec<char>> {
    let answered = case.trials.iter().filter(|trial| trial.status != Status::Error);
    let outputs = answered.filter_map(|trial| case.trial_text(trial)?.output.as_ref());
    outputs.take(TRIALS_MAX).map(|output| output.chars().take(CHARACTERS).collect()).collect()
}

impl Likeness {
    fn of(pair: Pair) -> Option<Self> {
        let mut all = beginnings(pair.a);
        let of_first = all.len();
        all.extend(beginnings(pair.b));
        if all.len() < 3 || of_first == 0 || of_first == all.len() {
            return None;
        }
        let length = all.iter().map(Vec::len).max()?.max(1);
        let alike = |x: &[char], y: &[char]| (0..length).filter(|&at| x.get(at) == y.get(at)).count() as f64;
        let kernel = all.iter().map(|x| all.iter().map(|y| alike(x, y) / length as f64).collect()).collect();
        Some(Self { kernel, order: (0..all.len()).collect(), of_first })
    }

    /// How much more alike trials are within a run than across the two.
    fn gap(&self) -> f64 {
        let mut within = 0.0;
        let mut across = 0.0;
        for (later, &x) in self.order.iter().enumerate() {
            for (earlier, &y) in self.order[..later].iter().enumerate() {
                if (earlier < self.of_first) == (later < self.of_first) {
                    within += self.kernel[x][y];
                } else {
                    across += self.kernel[x][y];
                }
            }
        }
        let trials = self.order.len();
        let pairs_across = self.of_first * (trials - self.of_first);
        let pairs_within = trials * (trials - 1) / 2 - pairs_across;
        within / pairs_within as f64 - across / pairs_across as f64
    }
}
