//! Cases side by side, in short interleaved rounds.
//!
//! A shared machine changes speed from one second to the next. So cases are compared within each
//! round, and the median is taken of those comparisons.

use crate::case::{Case, Figures};

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// For each round, the figures of every case.
pub struct Rounds<const N: usize>(Vec<[Figures; N]>);

impl<const N: usize> Rounds<N> {
    pub fn median(&self, of: impl Fn(&[Figures; N]) -> f64) -> f64 {
        median(self.0.iter().map(of))
    }

    /// The median, and the quartiles around it.
    pub fn spread(&self, of: impl Fn(&[Figures; N]) -> f64) -> String {
        let mut values: Vec<f64> = self.0.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        let [low, middle, high] = [1, 2, 3].map(|quarter| values[quarter * values.len() / 4]);
        format!("{middle:.3} ({low:.2} to {high:.2})")
    }
}

/// Prints a table in which the first case is the base. `ROUNDS` changes how many are run.
pub async fn compare<const N: usize>(title: &str, cases: [Case<'_>; N]) -> Rounds<N> {
    let mut sources = Vec::new();
    for case in &cases {
        sources.push(case.source().await);
    }
    let mut rounds = Rounds(Vec::new());
    for _ in 0..=std::env::var("ROUNDS").map_or(21, |rounds| rounds.parse().unwrap()) {
        let mut round = [Figures::default(); N];
        for ((case, source), figures) in cases.iter().zip(&sources).zip(&mut round) {
            *figures = case.round(source, case.round_time()).await;
        }
        rounds.0.push(round);
    }
    // The first only warms up.
    rounds.0.remove(0);

    println!("\n| {title} | requests/s | of the first row | server µs | store µs | added µs | latency µs |");
    println!("|---|---|---|---|---|---|---|");
    for (index, case) in cases.iter().enumerate() {
        println!(
            "| {} | {:.0} | {} | {:.1} | {:.1} | {:.1} | {:.0} |",
            case.name,
            rounds.median(|round| round[index].rate),
            rounds.spread(|round| round[index].rate / round[0].rate),
            rounds.median(|round| round[index].server_cpu),
            rounds.median(|round| round[index].store_cpu),
            rounds.median(|round| round[index].added_cpu(&round[0])),
            rounds.median(|round| round[index].latency),
        );
    }
    rounds
}
