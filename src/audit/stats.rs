//! Intervals and tests. All intervals are two-sided at 95%.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};
use std::collections::BTreeMap;

const Z: f64 = 1.959_963_984_540_054;
/// The normal quantiles for a two-sided 5% level and for 80% power, added.
const Z_POWER: f64 = 2.801_585_218_112_968;

/// The lower end and the upper end.
pub type Interval = [f64; 2];

/// The values of independent cases, or of cases in clusters.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    values: Vec<f64>,
    /// For each named cluster, the sum of its values and their number.
    clusters: BTreeMap<String, (f64, f64)>,
    loners: Vec<f64>,
}

impl Sample {
    pub fn push(&mut self, value: f64, cluster: Option<&str>) {
        self.values.push(value);
        match cluster {
            Some(name) => {
                let (sum, size) = self.clusters.entry(name.into()).or_default();
                *sum += value;
                *size += 1.0;
            }
            None => self.loners.push(value),
        }
    }

    pub fn values(&self) -> &[f64] {
        &self.values
    }

    fn n(&self) -> f64 {
        self.values.len() as f64
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.values.is_empty()).then(|| self.values.iter().sum::<f64>() / self.n())
    }

    /// The number of clusters, if any holds more than one case.
    pub fn cluster_count(&self) -> Option<usize> {
        Some(self.clusters.len() + self.loners.len()).filter(|&count| count < self.values.len())
    }

    fn squares(&self) -> f64 {
        let mean = self.mean().unwrap_or(0.0);
        self.values.iter().map(|value| (value - mean).powi(2)).sum()
    }

    /// With clusters this is the G/(G-1) form. One case or one cluster gives no estimate.
    pub fn stderr(&self) -> Option<f64> {
        let mean = self.mean()?;
        let groups = (self.clusters.len() + self.loners.len()) as f64;
        let sums = self
            .clusters
            .values()
            .map(|(sum, size)| sum - size * mean)
            .chain(self.loners.iter().map(|value| value - mean));
        (groups > 1.0).then(|| (groups / (groups - 1.0) * sums.map(|sum| sum * sum).sum::<f64>()).sqrt() / self.n())
    }

    /// The number of independent cases that would carry as much information.
    fn effective_size(&self) -> Option<f64> {
        let Some(clusters) = self.cluster_count() else { return Some(self.n()).filter(|&n| n > 0.0) };
        let clustered = self.stderr()?.powi(2);
        let plain = self.squares() / self.n() / (self.n() - 1.0);
        Some(if plain > 0.0 { self.n() / (clustered / plain).max(1.0) } else { clusters as f64 })
    }

    fn student(&self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.cluster_count().unwrap_or(self.values.len()) as f64 - 1.0).ok()
    }

    fn quantile(&self) -> Option<f64> {
        // Far out, the t quantile is the normal one, and statrs is slow to find it.
        self.student().map(|student| if student.freedom() > 1e5 { Z } else { student.inverse_cdf(0.975) })
    }

    /// The interval for the mean of scores: Wilson's when they are all 0 or 1.
    pub fn interval(&self) -> Option<Interval> {
        let is_binary = self.values.iter().all(|&value| value == 0.0 || value == 1.0);
        if is_binary && self.cluster_count().is_none() {
            return Some(wilson(self.mean()?, self.n()));
        }
        self.bounded(range_of(self.values.iter().copied()))
    }

    /// The interval for the mean of paired differences of scores that span `range`: Tango's for pass/fail.
    pub fn paired_interval(&self, range: Interval, is_binary: bool) -> Option<Interval> {
        if is_binary && self.cluster_count().is_none() && !self.values.is_empty() {
            let (gained, lost) = self.flips();
            return Some(tango(gained as f64, lost as f64, self.n()));
        }
        let width = range[1] - range[0];
        self.bounded([-width, width])
    }

    /// On each side, the wider of the t interval and a score interval that lets unseen cases lie at the bound.
    /// The second is Wilson's for two-valued data, and keeps a small sample with no spread from looking exact.
    fn bounded(&self, [low, high]: Interval) -> Option<Interval> {
        let mean = self.mean()?;
        let size = self.effective_size()?;
        let quantile = self.quantile()?;
        let variance = self.squares() / self.n();
        let z2 = if self.cluster_count().is_some() { quantile * quantile } else { Z * Z };
        let reach = |room: f64| {
            let a = (size + z2) * room * room;
            let b = z2 * (variance - room * room);
            let c = -z2 * variance;
            let unseen_share = if a > 0.0 { ((b * b - 4.0 * a * c).sqrt() - b) / (2.0 * a) } else { 0.0 };
            (unseen_share * room).max(quantile * self.stderr().unwrap_or(0.0)).min(room)
        };
        Some([mean - reach(mean - low), mean + reach(high - mean)])
    }

    /// How many differences are gains, and how many are losses.
    pub fn flips(&self) -> (u64, u64) {
        let count = |sign: f64| self.values.iter().filter(|&&value| value * sign > 0.0).count() as u64;
        (count(1.0), count(-1.0))
    }

    /// The two-sided p-value of the t test that the mean is zero.
    pub fn p_value(&self) -> Option<f64> {
        let mean = self.mean()?;
        let stderr = self.stderr()?;
        // With no spread the t test claims certainty, and the sign test is all that the data allow.
        Some(if stderr > 1e-12 {
            2.0 * self.student()?.sf(mean.abs() / stderr)
        } else {
            mcnemar(self.flips().0, self.flips().1)
        })
    }

    /// The variance of one case, as clustering inflates it. None without spread, which estimates nothing.
    pub fn case_variance(&self) -> Option<f64> {
        self.stderr().map(|stderr| stderr * stderr * self.n()).filter(|&variance| variance > 1e-24)
    }
}

/// From 0 to 1, widened to hold every value.
pub fn range_of(values: impl Iterator<Item = f64>) -> Interval {
    values.fold([0.0, 1.0], |[low, high], value| [value.min(low), value.max(high)])
}

pub fn wilson(share: f64, n: f64) -> Interval {
    let half = Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt();
    [-half, half].map(|side| ((share + Z * Z / (2.0 * n) + side) / (1.0 + Z * Z / n)).clamp(0.0, 1.0))
}

/// For a reported score of which only the standard error is known.
pub fn around(mean: f64, stderr: f64) -> Interval {
    [mean - Z * stderr, mean + Z * stderr]
}

/// Newcombe's interval for `b - a` from the separate intervals of two unpaired scores.
pub fn unpaired((a, [a_low, a_high]): (f64, Interval), (b, [b_low, b_high]): (f64, Interval)) -> Interval {
    [b - a - (b - b_low).hypot(a_high - a), b - a + (b_high - b).hypot(a - a_low)]
}

/// Tango's score interval for `(gained - lost) / n`.
pub fn tango(gained: f64, lost: f64, n: f64) -> Interval {
    let is_plausible = |difference: f64| {
        let b = -gained - lost + (2.0 * n - gained + lost) * difference;
        let c = -lost * difference * (1.0 - difference);
        let q = ((b * b - 8.0 * n * c).max(0.0).sqrt() - b) / (4.0 * n);
        (gained - lost - n * difference).powi(2) <= Z * Z * n * (2.0 * q + difference * (1.0 - difference))
    };
    [-1.0, 1.0].map(|mut outside| {
        let mut inside = (gained - lost) / n;
        for _ in 0..60 {
            let middle = f64::midpoint(inside, outside);
            if is_plausible(middle) {
                inside = middle;
            } else {
                outside = middle;
            }
        }
        inside
    })
}

/// The exact two-sided McNemar test.
pub fn mcnemar(gained: u64, lost: u64) -> f64 {
    Binomial::new(0.5, gained + lost).map_or(1.0, |flips| (2.0 * flips.cdf(gained.min(lost))).min(1.0))
}

/// The least true difference that `n` cases would detect 80% of the time.
pub fn minimum_detectable_effect(case_variance: f64, n: f64) -> f64 {
    Z_POWER * (case_variance / n).sqrt()
}

/// The cases needed to detect a true difference of `effect` 80% of the time.
pub fn cases_needed(case_variance: f64, effect: f64) -> u64 {
    (Z_POWER * Z_POWER * case_variance / (effect * effect)).ceil() as u64
}

/// Holm's adjustment of p-values for being one of many.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut adjusted = p_values.to_vec();
    let mut highest = 0.0_f64;
    for (rank, at) in order.into_iter().enumerate() {
        highest = highest.max((p_values[at] * (p_values.len() - rank) as f64).min(1.0));
        adjusted[at] = highest;
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance), "{found:?} is not {expected:?}");
    }

    fn sample(values: &[f64], cluster_size: usize) -> Sample {
        let mut sample = Sample::default();
        for (at, value) in values.iter().enumerate() {
            sample.push(*value, Some(&(at / cluster_size).to_string()));
        }
        sample
    }

    #[test]
    fn wilson_matches_reference_values() {
        for (passed, expected) in [(12.0, [0.3003, 0.6650]), (23.0, [0.7503, 0.9778]), (25.0, [0.8668, 1.0])] {
            assert_near(&wilson(passed / 25.0, 25.0), &expected, 6e-5);
        }
    }

    #[test]
    #[expect(clippy::approx_constant, reason = "an interval's end happens to lie near log10(e)")]
    fn tango_and_mcnemar_match_reference_values() {
        for (gained, lost, n, p, interval) in [
            (6, 16, 161.0, 0.052479, [-0.1240, -0.0054]),
            (1, 7, 21.0, 0.070312, [-0.5172, -0.0260]),
            (0, 5, 25.0, 0.0625, [-0.3913, -0.0402]),
            (0, 6, 25.0, 0.03125, [-0.4343, -0.0748]),
            (0, 0, 25.0, 1.0, [-0.1332, 0.1332]),
        ] {
            assert_near(&[mcnemar(gained, lost)], &[p], 1e-6);
            assert_near(&tango(gained as f64, lost as f64, n), &interval, 6e-5);
        }
        let needed = |margin: f64| (1..).find(|&n| tango(0.0, 0.0, f64::from(n))[0] > -margin).unwrap();
        assert_eq!([0.05, 0.02, 0.01].map(needed), [73, 189, 381]);
    }

    #[test]
    fn clustered_errors_match_reference_values() {
        let values = [1., 1., 1., 0., 0., 0., 1., 1., 0., 1., 0., 0.];
        assert_near(
            &[sample(&values, 1).stderr().unwrap(), sample(&values, 3).stderr().unwrap()],
            &[0.150756, 0.215166],
            1e-6,
        );
        assert_eq!(sample(&values, 12).stderr(), None);
        assert_eq!(sample(&values, 12).interval(), None);
    }

    #[test]
    fn power_and_holm_match_reference_values() {
        assert_eq!(cases_needed(1.0 / 9.0, 0.03), 969);
        let effect = |trials: f64| minimum_detectable_effect(1.0 / 9.0 + 2.0 / 6.0 / trials, 198.0);
        assert_near(&[effect(1.0), effect(10.0)], &[0.132733, 0.075670], 1e-6);
        assert_near(&holm(&[0.01, 0.04, 0.03, 0.005]), &[0.03, 0.06, 0.06, 0.02], 1e-12);
    }

    #[test]
    fn continuous_scores_with_no_spread_are_no_surer_than_pass_and_fail() {
        assert_near(&sample(&[0.0; 25], 1).paired_interval([0.0, 1.0], false).unwrap(), &[-0.1332, 0.1332], 6e-5);
    }
}
