//! Whether two sets of trials could have come from one distribution: a permutation test on the likeness of texts.

use super::pairing::Pairing;
use crate::evidence::{Case, Run};
use rand::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

const PERMUTATIONS: u32 = 999;
const SEED: u64 = 1;
const CHARACTERS: usize = 100;
const TRIALS_MAX: usize = 32;

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct SameDistribution {
    /// A small value shows that the distributions differ. A large one does not show that they are the same.
    pub p: f64,
    pub cases: usize,
    pub permutations: u32,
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
    let texts = |case: &Case| {
        let answered = case.trials.iter().filter(|trial| trial.status != crate::evidence::Status::Error);
        let outputs = answered.filter_map(|trial| case.trial_text(trial)?.output.as_ref());
        outputs.take(TRIALS_MAX).map(|output| output.chars().take(CHARACTERS).collect()).collect::<Vec<Vec<_>>>()
    };
    let case = |[ours, theirs]: [Vec<Vec<char>>; 2]| {
        let (of_first, all) = (ours.len(), [ours, theirs].concat());
        let length = all.iter().map(Vec::len).max()?.max(1);
        let alike = |x: &Vec<char>, y: &Vec<char>| {
            (0..length).filter(|&at| x.get(at) == y.get(at)).count() as f64 / length as f64
        };
        let kernel = all.iter().map(|x| all.iter().map(|y| alike(x, y)).collect()).collect();
        (all.len() > 2 && (1..all.len()).contains(&of_first)).then(|| Likeness {
            kernel,
            order: (0..all.len()).collect(),
            of_first,
        })
    };
    let mut cases: Vec<_> =
        Pairing::new(a, b).pairs().filter_map(|(_, pair)| case([texts(pair.a), texts(pair.b)])).collect();
    let statistic = |cases: &[Likeness]| cases.iter().map(Likeness::gap).sum::<f64>();
    let (observed, mut rng, mut as_large) = (statistic(&cases), StdRng::seed_from_u64(SEED), 0);
    for _ in 0..PERMUTATIONS {
        cases.iter_mut().for_each(|case| case.order.shuffle(&mut rng));
        as_large += u32::from(statistic(&cases) >= observed - 1e-9);
    }
    (!cases.is_empty()).then(|| SameDistribution {
        p: f64::from(1 + as_large) / f64::from(1 + PERMUTATIONS),
        cases: cases.len(),
        permutations: PERMUTATIONS,
        seed: SEED,
    })
}

impl Likeness {
    /// How much more alike trials are within a run than across the two.
    fn gap(&self) -> f64 {
        let mut sums = [(0.0, 0.0); 2];
        for (later, &x) in self.order.iter().enumerate() {
            for (earlier, &y) in self.order[..later].iter().enumerate() {
                let (sum, pairs) = &mut sums[usize::from((earlier < self.of_first) != (later < self.of_first))];
                (*sum, *pairs) = (*sum + self.kernel[x][y], *pairs + 1.0);
            }
        }
        sums[0].0 / sums[0].1 - sums[1].0 / sums[1].1
    }
}
