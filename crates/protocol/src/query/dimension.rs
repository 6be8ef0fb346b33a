//! The table of what reports can add up by.

use gpuacct_billing::bill::By;
use gpuacct_units::name::Name;
use gpuacct_units::period::Period;
use serde::{Deserialize, Serialize};

/// Something that the database knows about a stretch of usage, and that its sums can keep apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    Cluster,
    Uid,
    User,
    Account,
    Partition,
    Qos,
    Wckey,
    State,
    GpuType,
    IsMig,
    Node,
    /// Whether a node reported the usage. If not, it is known only from Slurm.
    IsReported,
    /// The run's causes of waste.
    Causes,
    /// Its wait in the queue, rounded.
    Wait,
    /// All that its allocation has. No rollup keeps this.
    Tres,
    /// The program that the run counts under. No rollup keeps this.
    Program,
    /// Nor this.
    JobName,
}

impl Attribute {
    /// Whether its names are compared without regard to case, as sacct does. User names are
    /// not, because `Al` and `al` can be two people.
    pub fn ignores_case(self) -> bool {
        matches!(self, Self::Cluster | Self::Account | Self::Partition | Self::Qos | Self::Wckey)
    }

    /// Whether two names of this attribute name the same thing.
    pub fn is_same(self, name: &str, other: &str) -> bool {
        if self.ignores_case() { Name::same(name, other) } else { name == other }
    }
}

/// Where the values of a dimension come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The database has them.
    Stored(Attribute),
    /// The site's mapping gives them, from the account, user and wckey.
    Mapped(By),
    /// They are periods in the site's time zone.
    Calendar(Period),
}

macro_rules! dimensions {
    ($($variant:ident: $flag:literal, $field:literal, $title:literal, $origin:expr;)*) => {
        /// Something that a report can add up by.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Dimension { $(#[serde(rename = $field)] $variant,)* }

        impl Dimension {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its word after `--by`.
            pub fn flag(self) -> &'static str {
                match self { $(Self::$variant => $flag,)* }
            }

            /// Its name in JSON, in CSV and in requests.
            pub fn field(self) -> &'static str {
                match self { $(Self::$variant => $field,)* }
            }

            /// Its column's title in a table.
            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title,)* }
            }

            pub fn origin(self) -> Origin {
                use Origin::*;
                match self { $(Self::$variant => $origin,)* }
            }
        }
    };
}

dimensions! {
    //          flag           field          title          origin
    User:       "user",        "user",        "User",        Stored(Attribute::User);
    Project:    "project",     "project",     "Project",     Mapped(By::Project);
    Department: "department",  "department",  "Department",  Mapped(By::Department);
    CostCentre: "cost-centre", "cost_centre", "Cost centre", Mapped(By::CostCentre);
    Account:    "account",     "account",     "Account",     Stored(Attribute::Account);
    Partition:  "partition",   "partition",   "Partition",   Stored(Attribute::Partition);
    Qos:        "qos",         "qos",         "QOS",         Stored(Attribute::Qos);
    Node:       "node",        "node",        "Node",        Stored(Attribute::Node);
    GpuType:    "gpu-type",    "gpu_type",    "GPU type",    Stored(Attribute::GpuType);
    Cluster:    "cluster",     "cluster",     "Cluster",     Stored(Attribute::Cluster);
    Day:        "day",         "day",         "Day",         Calendar(Period::Day);
    Month:      "month",       "month",       "Month",       Calendar(Period::Month);
    Wckey:      "wckey",       "wckey",       "WCKey",       Stored(Attribute::Wckey);
    State:      "state",       "state",       "State",       Stored(Attribute::State);
    Week:       "week",        "week",        "Week",        Calendar(Period::Week);
    Quarter:    "quarter",     "quarter",     "Quarter",     Calendar(Period::Quarter);
    Year:       "year",        "year",        "Year",        Calendar(Period::Year);
    Program:    "program",     "program",     "Program",     Stored(Attribute::Program);
    JobName:    "name",        "name",        "JobName",     Stored(Attribute::JobName);
}

impl Dimension {
    /// The dimensions that a statement can have, in the order of its columns. A closed month keeps
    /// no others.
    pub const ON_STATEMENTS: &[Self] =
        &[Self::Department, Self::CostCentre, Self::Project, Self::Account, Self::User];

    /// The same dimension in a [`super::Chargeback`], if a statement can have it.
    pub fn on_statement(self) -> Option<By> {
        match self.origin() {
            Origin::Mapped(by) => Some(by),
            Origin::Stored(Attribute::Account) => Some(By::Account),
            Origin::Stored(Attribute::User) => Some(By::User),
            _ => None,
        }
    }

    /// Its kind of period, if it is one.
    pub fn period(self) -> Option<Period> {
        match self.origin() {
            Origin::Calendar(period) => Some(period),
            _ => None,
        }
    }

    /// The other spellings of [`Self::flag`] that are accepted.
    pub fn aliases(self) -> Vec<&'static str> {
        match self {
            Self::CostCentre => vec![self.field(), "cost-center", "cost_center"],
            _ => vec![self.field()],
        }
    }
}
