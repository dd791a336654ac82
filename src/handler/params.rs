//! What the parameters in a route's path have matched.

#[derive(Clone, Copy)]
pub(crate) enum Params<'a> {
    None,
    Matched(&'a matchit::Params<'a, 'a>),
    /// The result of [`keep`](Self::keep).
    Kept(&'a str),
}

impl<'a> Params<'a> {
    /// The parameter as it was sent.
    #[inline]
    pub(crate) fn get(self, name: &str) -> Option<&'a str> {
        match self {
            Self::None => None,
            Self::Matched(params) => params.get(name),
            Self::Kept(lines) => {
                let mut lines = lines.split_terminator('\n');
                let mut pairs = std::iter::from_fn(|| lines.next().zip(lines.next()));
                pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
            }
        }
    }

    /// A copy that outlives the input: names and values in turn, each on a line. A path has no
    /// line breaks.
    #[inline]
    pub(crate) fn keep(self) -> String {
        match self {
            Self::None => String::new(),
            Self::Matched(params) => {
                let len = params.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
                let mut lines = String::with_capacity(len);
                lines.extend(params.iter().flat_map(|(name, value)| [name, "\n", value, "\n"]));
                lines
            }
            Self::Kept(lines) => lines.to_owned(),
        }
    }
}
