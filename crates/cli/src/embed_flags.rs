//! The flags that say what `nhop embed` computes.

use anyhow::Result;
use nhop_train::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Usage;
use crate::output::tell;
use crate::settings::{entries, finite, plain};

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "The method")]
#[serde(rename_all = "kebab-case")]
pub struct MethodFlags {
    /// How vectors are learned
    #[arg(long, default_value = "deepwalk", value_parser = ["deepwalk", "node2vec", "line", "gatne"])]
    #[serde(skip)]
    method: String,
    /// Values in a vector [default: 128; GATNE: 200 for each relation]
    #[arg(long, visible_alias = "dim", value_name = "N")]
    dimensions: Option<usize>,
    /// Walks from each node [default: 800,000 in all, within 10 to 160]
    #[arg(long, visible_alias = "num-walks", value_name = "N")]
    pub walks: Option<usize>,
    /// Hops in a walk [default: 40; GATNE: 9]
    #[arg(long, value_name = "N")]
    walk_length: Option<usize>,
    /// The most hops between two nodes that learn from each other [default: 10; GATNE: 2]
    #[arg(long, visible_alias = "window-size", value_name = "N")]
    window: Option<usize>,
    /// node2vec: a hop back is 1/P times as likely [default: 1]
    #[arg(long, short, value_parser = finite)]
    p: Option<f64>,
    /// node2vec: a hop away from the last node's neighbours is 1/Q times as likely [default: 1]
    #[arg(long, short, value_parser = finite)]
    q: Option<f64>,
    /// The relations that hops take in turn
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',')]
    metapath: Option<Vec<String>>,
    /// LINE: which proximity the vectors preserve [default: both]
    #[arg(long, value_parser = ["first", "second", "both"])]
    order: Option<String>,
    /// LINE: the edges to draw [default: 100 for each, within 1,000 to 10,000 a node]
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
    /// GATNE: values in an edge vector [default: 10]
    #[arg(long, value_name = "N")]
    edge_width: Option<usize>,
    /// GATNE: use features, as GATNE-I, if there are any [default: true]
    #[arg(long, value_name = "BOOL")]
    node_feats: Option<bool>,
    /// GATNE: the most walks from each node in each relation [default: 40]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// GATNE: stop after this many epochs without a better validation score [default: 5]
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
    /// GATNE: walks per step, over all ranks [default: 512]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// GATNE: the learning rate of its tables [default: 0.02]
    #[arg(long, value_name = "X", value_parser = finite)]
    embedding_lr: Option<f64>,
    /// Negatives for each pair [default: 5]
    #[arg(long, value_name = "N")]
    negatives: Option<usize>,
    /// The learning rate [default: 0.025, or 1 / walks if less, falling to nothing; GATNE: 0.01]
    #[arg(long, value_name = "X", value_parser = finite)]
    lr: Option<f64>,
    /// The root of all randomness [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl MethodFlags {
    /// The method, unless it is GATNE.
    pub fn skip_gram(&self) -> Option<Method> {
        serde_json::from_value(self.method.clone().into()).ok()
    }

    fn takes(&self, flag: &str) -> bool {
        let method = self.skip_gram();
        match flag {
            "dimensions" | "negatives" | "lr" | "seed" => true,
            "p" | "q" => method == Some(Method::Node2vec),
            "order" | "samples" => method == Some(Method::Line),
            "walk-length" | "window" => method != Some(Method::Line),
            "walks" | "metapath" => method.is_some_and(|method| method != Method::Line),
            "edge-width" | "node-feats" | "epochs" | "patience" | "batch-size" | "embedding-lr" => {
                method.is_none()
            }
            _ => false,
        }
    }

    /// `defaults` with what was given in their place. Tells what they came to.
    pub fn over<T: Serialize + DeserializeOwned>(&self, defaults: &T) -> Result<T> {
        let (mut settings, width) =
            (entries(defaults)?, if self.skip_gram().is_some() { "dimensions" } else { "hidden" });
        for (flag, value) in entries(self)? {
            if !self.takes(&flag) {
                return Err(Usage(format!("--method {} takes no --{flag}", self.method)).into());
            }
            settings.insert(if flag == "dimensions" { width.into() } else { flag }, value);
        }
        let flags = settings
            .iter()
            .map(|(key, value)| (if key == width { "dimensions" } else { key }, plain(value)));
        let flags = flags
            .filter(|(flag, value)| self.takes(flag) && !value.is_empty())
            .map(|(flag, value)| format!(" --{flag} {value}"));
        tell(format!("settings: --method {}{}", self.method, String::from_iter(flags)));
        Ok(serde_json::from_value(settings.into())?)
    }
}
