//! Folders of many files, as real sites have.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;

/// Each file is a stretch of these bytes, which starts at the file's number.
static NOISE: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..1 << 20).map(|at| scramble(at).to_be_bytes()[0]).collect());

fn scramble(number: usize) -> u64 {
    (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Clone, Copy)]
pub struct Site {
    name: &'static str,
    pub files: usize,
    smallest: usize,
    largest: usize,
}

impl Site {
    pub const CATALOGUE: Self =
        Self { name: "catalogue", files: 10_000, smallest: 2 << 10, largest: 40 << 10 };
    pub const PHOTOS: Self =
        Self { name: "photos", files: 200, smallest: 300 << 10, largest: 900 << 10 };

    /// The path of a file, below the served folder. Neighbours lie in different folders.
    pub fn path(&self, file: usize) -> String {
        format!("sites/{}/{}/{file}.bin", self.name, file % 100)
    }

    pub fn content(&self, file: usize) -> &'static [u8] {
        let above_smallest = (scramble(file) >> 32) as usize % (self.largest - self.smallest);
        &NOISE[file..][..self.smallest + above_smallest]
    }

    /// Writes the files below `root`, and returns whether they were not there yet.
    pub fn write(&self, root: &Path) -> Result<bool> {
        if root.join(self.path(0)).exists() {
            return Ok(false);
        }
        for file in 0..self.files {
            let path = root.join(self.path(file));
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(path, self.content(file))?;
        }
        Ok(true)
    }
}
