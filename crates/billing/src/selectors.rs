//! What a rate or a factor applies to.

use std::fmt;

use gpuacct_units::known::Kind;
use gpuacct_units::name::Name;

/// What decides a price.
#[derive(Clone, Copy, Debug, Default)]
pub struct Purchase<'a> {
    pub gpu_type: Option<&'a str>,
    pub is_mig: bool,
    pub partition: Option<&'a str>,
    pub qos: Option<&'a str>,
    pub account: Option<&'a str>,
    pub class: Option<&'a str>,
    pub cluster: Option<&'a str>,
}

/// The keys of the selectors in the config, from the strongest to the weakest.
const KEYS: [&str; 6] = ["account", "class", "qos", "partition", "cluster", "gpu_type"];

/// The names that a purchase must have. One that is none allows any.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selectors {
    pub account: Option<Name>,
    pub class: Option<Name>,
    pub qos: Option<Name>,
    pub partition: Option<Name>,
    pub cluster: Option<Name>,
    pub gpu_type: Option<Name>,
}

/// Which selectors are given, from the strongest. Of two rates that apply, the greater shape wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape([bool; 6]);

impl<'a> Purchase<'a> {
    fn names(self) -> [Option<&'a str>; 6] {
        [self.account, self.class, self.qos, self.partition, self.cluster, self.gpu_type]
    }

    /// Each name that it has, with its kind.
    pub(crate) fn known_names(self) -> impl Iterator<Item = (Kind, &'a str)> {
        use Kind::*;
        let kinds = [Account, Class, Qos, Partition, Cluster, GpuType];
        kinds.into_iter().zip(self.names()).filter_map(|(kind, name)| Some((kind, name?)))
    }

    /// The selectors that name all that is known about it.
    pub fn selectors(self) -> Selectors {
        Selectors::from_names(self.names())
    }

    /// The only selectors of this shape that allow it. None if it lacks one of their names.
    pub(crate) fn selectors_of(self, shape: Shape) -> Option<Selectors> {
        let mut names = self.names();
        for (name, is_given) in names.iter_mut().zip(shape.0) {
            *name = if is_given { Some((*name)?) } else { None };
        }
        Some(Selectors::from_names(names))
    }
}

impl Selectors {
    fn from_names(names: [Option<&str>; 6]) -> Self {
        let [account, class, qos, partition, cluster, gpu_type] =
            names.map(|name| name.map(Name::new));
        Self { account, class, qos, partition, cluster, gpu_type }
    }

    /// A purchase of a whole card that has these names, and no others.
    pub fn purchase(&self) -> Purchase<'_> {
        Purchase {
            account: self.account.as_deref(),
            class: self.class.as_deref(),
            qos: self.qos.as_deref(),
            partition: self.partition.as_deref(),
            cluster: self.cluster.as_deref(),
            gpu_type: self.gpu_type.as_deref(),
            is_mig: false,
        }
    }

    /// Each name that is given, with its kind.
    pub fn names(&self) -> impl Iterator<Item = (Kind, &str)> {
        self.purchase().known_names()
    }

    pub fn shape(&self) -> Shape {
        Shape(self.purchase().names().map(|name| name.is_some()))
    }

    /// The selectors for what both allow. None if nothing is allowed by both.
    pub(crate) fn and(&self, other: &Self) -> Option<Self> {
        let mut names = self.purchase().names();
        for (name, other) in names.iter_mut().zip(other.purchase().names()) {
            if name.zip(other).is_some_and(|(name, other)| name != other) {
                return None;
            }
            *name = name.or(other);
        }
        Some(Self::from_names(names))
    }
}

/// Writes them as in `qos low, gpu_type a100`.
impl fmt::Display for Selectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = KEYS.iter().zip(self.purchase().names());
        let given: Vec<_> =
            given.filter_map(|(key, name)| Some(format!("{key} {}", name?))).collect();
        f.write_str(&if given.is_empty() { "any job".into() } else { given.join(", ") })
    }
}
