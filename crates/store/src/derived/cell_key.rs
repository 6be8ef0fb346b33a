//! The key of a cell. A cell is the sum of all usage that has the same attributes.

use std::hash::{Hash, Hasher};

use gpuacct_analysis::findings::Ids;
use gpuacct_analysis::fleet::rounded_wait_s;
use gpuacct_protocol::query::Attribute;
use serde::{Deserialize, Serialize};

use super::scan::{ScannedRow, ScannedRun};
use crate::tables::labels::LabelId;

macro_rules! cell_key {
    ($($attribute:ident: $field:ident,)*) => {
        /// A number for each attribute, which is zero where it is unknown or left out. Most are label
        /// ids. Rollups store these fields, in this order.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct CellKey { $($field: u32,)* }

        /// All fields at once, in one call to the hasher.
        impl Hash for CellKey {
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                u32::hash_slice(&[$(self.$field,)*], hasher);
            }
        }

        impl CellKey {
            const ATTRIBUTES: &[Attribute] = &[$(Attribute::$attribute,)*];
            pub const COUNT: usize = Self::ATTRIBUTES.len();

            pub fn values(self) -> [u32; Self::COUNT] {
                [$(self.$field,)*]
            }

            /// Where an attribute is among [`Self::values`].
            #[inline]
            pub fn position(attribute: Attribute) -> usize {
                enum Position { $($attribute,)* }
                match attribute { $(Attribute::$attribute => Position::$attribute as usize,)* }
            }

            fn field(&self, attribute: Attribute) -> &u32 {
                match attribute { $(Attribute::$attribute => &self.$field,)* }
            }

            fn field_mut(&mut self, attribute: Attribute) -> &mut u32 {
                match attribute { $(Attribute::$attribute => &mut self.$field,)* }
            }

            /// The key with only the attributes of `mask`.
            pub fn keep(self, mask: Mask) -> Self {
                Self { $($field: self.$field & mask.0.$field,)* }
            }
        }
    };
}

cell_key! {
    Cluster: cluster,
    Uid: uid_plus_one,
    User: user,
    Account: account,
    Partition: partition,
    Qos: qos,
    Wckey: wckey,
    State: state,
    GpuType: gpu_type,
    IsMig: is_mig,
    Node: node,
    IsReported: is_reported,
    Causes: causes,
    Wait: wait_s_plus_one,
    Tres: tres,
    Program: program,
    JobName: job_name,
}

impl CellKey {
    pub fn with(values: impl IntoIterator<Item = (Attribute, u32)>) -> Self {
        let mut key = Self::default();
        values.into_iter().for_each(|(attribute, value)| *key.field_mut(attribute) = value);
        key
    }

    pub fn of(run: &ScannedRun, row: &ScannedRow) -> Self {
        Self {
            gpu_type: label(row.ledger.gpu_type),
            is_mig: row.ledger.is_mig.into(),
            node: label(row.ledger.node),
            is_reported: row.is_reported.into(),
            tres: row.tres,
            ..Self::of_run(run)
        }
    }

    /// With only what holds for all of the run.
    pub fn of_run(run: &ScannedRun) -> Self {
        Self {
            cluster: run.cluster as u32,
            uid_plus_one: run.uid.map_or(0, |uid| uid.wrapping_add(1)),
            user: label(run.user),
            account: label(run.account),
            partition: label(run.partition),
            qos: label(run.qos),
            wckey: label(run.wckey),
            state: label(run.state),
            program: run.program,
            job_name: run.job_name,
            causes: run.findings.causes().0,
            wait_s_plus_one: run
                .wait_s
                .map_or(0, |it| (rounded_wait_s(it) as u32).saturating_add(1)),
            ..Self::default()
        }
    }

    pub fn label(&self, attribute: Attribute) -> Option<LabelId> {
        Some(LabelId::from(*self.field(attribute))).filter(|&id| id != 0)
    }

    pub fn uid(&self) -> Option<u32> {
        self.uid_plus_one.checked_sub(1)
    }

    pub fn cluster(&self) -> LabelId {
        self.cluster.into()
    }

    pub fn is_mig(&self) -> bool {
        self.is_mig != 0
    }

    pub fn is_reported(&self) -> bool {
        self.is_reported != 0
    }

    pub fn wait_s(&self) -> Option<u64> {
        self.wait_s_plus_one.checked_sub(1).map(Into::into)
    }

    /// The number that [`crate::db::Db::allocations`] has for its allocation.
    pub fn tres(&self) -> u32 {
        self.tres
    }

    pub fn causes(&self) -> Ids {
        Ids(self.causes)
    }
}

fn label(id: Option<LabelId>) -> u32 {
    id.unwrap_or(0) as u32
}

/// A set of attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask(CellKey);

impl Mask {
    pub fn of(attributes: impl IntoIterator<Item = Attribute>) -> Self {
        Self(CellKey::with(attributes.into_iter().map(|attribute| (attribute, u32::MAX))))
    }

    pub fn has(self, attribute: Attribute) -> bool {
        *self.0.field(attribute) != 0
    }

    pub fn attributes(self) -> Vec<Attribute> {
        CellKey::ATTRIBUTES.iter().copied().filter(|&attribute| self.has(attribute)).collect()
    }

    /// Whether it has every attribute of `other`.
    pub fn includes(self, other: Self) -> bool {
        other.0.keep(self) == other.0
    }
}
