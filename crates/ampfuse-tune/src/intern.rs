//! Small ids for the values that millions of calls repeat.

use foldhash::HashMap;

/// Id 0 is the default value, which also stands for every value that came after the table was full.
#[derive(Debug)]
pub struct Interner<T> {
    values: Vec<T>,
    ids: HashMap<Box<str>, u32>,
    capacity: usize,
}

impl<T: Default> Interner<T> {
    pub fn new(capacity: usize) -> Self {
        Self { values: vec![T::default()], ids: HashMap::default(), capacity }
    }

    pub fn id_of(&mut self, name: &str, make: impl FnOnce() -> T) -> u32 {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        if self.values.len() > self.capacity {
            return 0;
        }
        let id = self.values.len() as u32;
        self.values.push(make());
        self.ids.insert(name.into(), id);
        id
    }

    pub fn get(&self, id: u32) -> &T {
        &self.values[id as usize]
    }
}
