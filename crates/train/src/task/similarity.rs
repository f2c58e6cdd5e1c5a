//! How well vectors that were learned without labels predict labels and held-out links.

use std::collections::BTreeMap;

use nhop_graph::{Dataset, Link, Split};
use nhop_torch::tch::Tensor;

use super::known::{Known, popularity};
use super::probe::{probe, probe_baseline};
use crate::{Event, Result, metrics};

/// The ROC-AUC, PR-AUC and F1 of the cosine on `split`'s links and as many that are none. If a row has
/// `parts` vectors, one for each relation, these are means over the relations.
pub(crate) fn link_scores(
    data: &Dataset,
    vectors: &Tensor,
    parts: usize,
    split: Split,
) -> Result<Option<[f64; 3]>> {
    let ([links, made], width) =
        (Known::new(data).links_and_non_links(split)?, vectors.size()[1] as usize / parts);
    let mut has_edge = vec![false; data.graph().node_count()];
    for node in data.graph().nodes().take_while(|_| !links.is_empty()) {
        for source in data.graph().in_neighbors(node)? {
            (has_edge[node.index()], has_edge[source.index()]) = (true, true);
        }
    }
    let mut scored = vec![Vec::new(); parts];
    nhop_torch::read_matrix(vectors, |values| {
        // Nothing was learned of a node without edges.
        let is_learned = |(link, _): &(&Link, f64)| {
            has_edge[link.source.index()] && has_edge[link.destination.index()]
        };
        for (link, truth) in links
            .iter()
            .map(|link| (link, 1.0))
            .chain(made.iter().map(|link| (link, 0.0)))
            .filter(is_learned)
        {
            let part = link.relation as usize % parts;
            let [a, b] = [link.source, link.destination]
                .map(|node| &values[(node.index() * parts + part) * width..][..width]);
            let dot =
                |a: &[f32], b: &[f32]| f64::from(a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>());
            scored[part]
                .push((dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f64::MIN_POSITIVE), truth));
        }
    })?;
    let all = Vec::from_iter(scored.into_iter().filter_map(metrics::ranking_scores));
    Ok((!all.is_empty()).then(|| {
        [0, 1, 2]
            .map(|index| all.iter().map(|scores| scores[index]).sum::<f64>() / all.len() as f64)
    }))
}

/// The ROC-AUC on the test links of the product of their ends' degrees.
pub(crate) fn popularity_roc_auc(data: &Dataset) -> Result<Option<f64>> {
    let [links, made] = Known::new(data).links_and_non_links(Split::Test)?;
    let marked = links.iter().map(|link| (link, 1.0)).chain(made.iter().map(|link| (link, 0.0)));
    Ok(nhop_torch::read_matrix(&popularity(data)?, |degrees| {
        let score = |link: &Link| {
            f64::from(degrees[link.source.index()] * degrees[link.destination.index()])
        };
        metrics::roc_auc(marked.map(|(link, truth)| (score(link), truth)).collect())
    })?)
}

/// Test scores of `vectors`, which have a row for each node of `data`, by name: `micro_f1` and `macro_f1` if
/// it has classes, and `roc_auc`, `pr_auc` and `f1` if it has held-out links. The first of each also comes
/// as `valid_NAME`. A row is `parts` vectors: one, or one for each relation.
pub fn score_vectors(
    data: &Dataset,
    vectors: &Tensor,
    parts: usize,
) -> Result<BTreeMap<String, f64>> {
    let mut scores = score_vectors_with(data, vectors, parts, |_| {})?;
    scores.retain(|name, _| !name.starts_with("baseline_"));
    Ok(scores)
}

/// As [`score_vectors`], telling `observe` how it goes. `baseline_micro_f1` is the score of the commonest
/// classes, and `baseline_roc_auc` that of popularity.
pub fn score_vectors_with(
    data: &Dataset,
    vectors: &Tensor,
    parts: usize,
    mut observe: impl FnMut(Event),
) -> Result<BTreeMap<String, f64>> {
    let [valid, test] = probe(data, vectors, &mut |name, done, total| {
        observe(Event::of_stage(name, done, total));
        Ok(())
    })?;
    let mut scores =
        Vec::from_iter(["valid_micro_f1"].into_iter().zip(valid.into_iter().flatten()));
    scores.extend(["micro_f1", "macro_f1"].into_iter().zip(test.into_iter().flatten()));
    for (names, split) in
        [(&["valid_roc_auc"][..], Split::Valid), (&["roc_auc", "pr_auc", "f1"], Split::Test)]
    {
        scores.extend(
            names
                .iter()
                .copied()
                .zip(link_scores(data, vectors, parts.max(1), split)?.into_iter().flatten()),
        );
    }
    scores.extend(test.and(probe_baseline(data)).map(|score| ("baseline_micro_f1", score)));
    if !data.links(Split::Test).is_empty() {
        scores.extend(popularity_roc_auc(data)?.map(|score| ("baseline_roc_auc", score)));
    }
    Ok(scores.into_iter().map(|(name, score)| (name.into(), score)).collect())
}
