//! Comparing on a noisy machine: contenders take turns, so that a slow spell hits them all.

/// Measures each contender once a round, and returns each one's results in round order.
///
/// Who goes first changes from round to round.
pub fn interleave<C, T, E>(
    rounds: usize,
    contenders: &[C],
    mut measure: impl FnMut(&C) -> Result<T, E>,
) -> Result<Vec<Vec<T>>, E> {
    let mut results: Vec<Vec<T>> = contenders.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            results[index].push(measure(&contenders[index])?);
        }
    }
    Ok(results)
}

/// The value that `share` of `values` do not exceed, by nearest rank. NaN if there are none.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = (share * values.len() as f64).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// The middle value, or the lower of the two middle ones.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_go_by_nearest_rank() {
        let hundred = || (1..=100).rev().map(f64::from);
        assert_eq!([0.0, 0.5, 0.99, 1.0].map(|share| quantile(hundred(), share)), [1.0, 50.0, 99.0, 100.0]);
    }

    #[test]
    fn each_round_has_another_contender_go_first() {
        let mut turn = 0;
        let turns = interleave(2, &["a", "b"], |_| {
            turn += 1;
            Ok::<_, ()>(turn)
        });
        assert_eq!(turns, Ok(vec![vec![1, 4], vec![2, 3]]));
    }
}
