//! A test of runs, in a form that can be evaluated in memory or translated to SQL.

use gpuacct_billing::bill::Item;
use gpuacct_slurm::job_id::JobId;

use super::card_name::CardName;
use super::dimension::Attribute;

/// A test of a run, or of a sum over runs. `Name` is text, or the number that stands for the text.
#[derive(Clone, Debug, PartialEq)]
pub enum Predicate<Name = String> {
    /// True if the list is empty.
    All(Vec<Self>),
    /// False if the list is empty.
    Any(Vec<Self>),
    Not(Box<Self>),
    /// The attribute has one of these values.
    Is(Attribute, Vec<Name>),
    UidIn(Vec<u32>),
    UidUnknown,
    Run(RunTest),
}

/// A test that needs the run itself, because no sum keeps what it looks at.
#[derive(Clone, Debug, PartialEq)]
pub enum RunTest {
    Nodes(Vec<String>),
    JobNames(Vec<String>),
    JobIds(Vec<JobId>),
    Programs(Vec<String>),
    Cards(Vec<CardName>),
}

/// A sum that a [`Predicate`] can be evaluated on.
pub trait Subject {
    type Name: PartialEq;

    fn uid(&self) -> Option<u32>;
    fn name(&self, attribute: Attribute) -> Option<&Self::Name>;
    /// Whether one of `names` names the same thing as `name`.
    fn is_among(attribute: Attribute, name: &Self::Name, names: &[Self::Name]) -> bool;
}

impl<Name: PartialEq> Predicate<Name> {
    /// Evaluates the test. A test of something that `subject` does not keep is false.
    pub fn holds_for<S: Subject<Name = Name>>(&self, subject: &S) -> bool {
        match self {
            Self::All(tests) => tests.iter().all(|test| test.holds_for(subject)),
            Self::Any(tests) => tests.iter().any(|test| test.holds_for(subject)),
            Self::Not(test) => !test.holds_for(subject),
            Self::Is(attribute, names) => {
                subject.name(*attribute).is_some_and(|name| S::is_among(*attribute, name, names))
            }
            Self::UidIn(uids) => subject.uid().is_some_and(|uid| uids.contains(&uid)),
            Self::UidUnknown => subject.uid().is_none(),
            Self::Run(_) => false,
        }
    }

    /// The attributes that a sum must keep for this test. None if the test needs single runs.
    pub fn attributes(&self) -> Option<Vec<Attribute>> {
        match self {
            Self::All(tests) | Self::Any(tests) => {
                let lists: Option<Vec<_>> = tests.iter().map(Self::attributes).collect();
                Some(lists?.concat())
            }
            Self::Not(test) => test.attributes(),
            Self::Is(attribute, _) => Some(vec![*attribute]),
            Self::UidIn(_) | Self::UidUnknown => Some(vec![Attribute::Uid]),
            Self::Run(_) => None,
        }
    }
}

impl Subject for Item {
    type Name = String;

    fn uid(&self) -> Option<u32> {
        self.uid
    }

    fn name(&self, attribute: Attribute) -> Option<&String> {
        match attribute {
            Attribute::Cluster => Some(&self.key.cluster),
            Attribute::User => self.user.as_ref(),
            Attribute::Account => self.key.account.as_ref(),
            Attribute::Partition => self.partition.as_ref(),
            Attribute::Qos => self.qos.as_ref(),
            Attribute::GpuType => self.key.gpu_type.as_ref(),
            _ => None,
        }
    }

    fn is_among(attribute: Attribute, name: &String, names: &[String]) -> bool {
        names.iter().any(|other| attribute.is_same(name, other))
    }
}
