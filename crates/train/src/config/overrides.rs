//! Laying the settings that a user gave over the defaults.

use std::fs;
use std::path::Path;

use super::table::{Config, Overrides};
use crate::{Result, TrainError};

impl Overrides {
    /// The keys of the TOML file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|error| TrainError::run(path, error))?;
        let in_file = |error: &dyn ToString| {
            TrainError::Contradiction(format!("{}: {}", path.display(), error.to_string()))
        };
        let given: Self = toml::from_str(&text).map_err(|error| in_file(&error))?;
        let config = given.over(&Config::default());
        Config::settings()
            .iter()
            .try_for_each(|setting| setting.check(&config))
            .map_err(|error| in_file(&error))?;
        Ok(given)
    }

    /// `defaults` with these in their place. A setting that is not given follows one that is, where it is declared to.
    pub fn over(&self, defaults: &Config) -> Config {
        let (mut config, all) = (defaults.clone(), Config::settings());
        self.copy_into(&mut config);
        let is_given =
            |key: &str| all.iter().any(|setting| setting.key() == key && setting.is_given(self));
        for setting in all.iter().filter(|setting| !setting.is_given(self)) {
            if let Some((_, follow)) = setting.leader.filter(|(leader, _)| is_given(leader)) {
                follow(&mut config, defaults);
            }
        }
        config
    }
}
