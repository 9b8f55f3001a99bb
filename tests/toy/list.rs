mod toy;

pub static ALL: recorder::Sources = &[&toy::SOURCE];
