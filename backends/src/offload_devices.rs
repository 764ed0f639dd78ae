//! `OFFLOAD_DEVICES`, which says which devices Intel's API has, in what order and on what cores.

use std::ops::RangeInclusive;

use davit_common::setting::SettingError;
use davit_common::variables;

use crate::devices::parse_range;

/// A device, and any cores.
type Choice = (usize, Vec<RangeInclusive<usize>>);

/// Such as `1,0[4,8-11]`, or `none`. The default is every device that is not a GPU.
#[derive(Default)]
pub struct OffloadDevices {
    text: String,
    chosen: Option<Vec<Choice>>,
}

fn parse(mut text: &str) -> Result<Vec<Choice>, String> {
    let mut chosen = Vec::new();
    while !text.is_empty() && !text.eq_ignore_ascii_case("none") {
        let (number, mut rest) = text.split_at(text.find([',', '[']).unwrap_or(text.len()));
        let mut cores = Vec::new();
        if let Some(open) = rest.strip_prefix('[') {
            let list;
            (list, rest) = open.split_once(']').ok_or("a '[' is not closed")?;
            cores = list.split(',').map(parse_range).collect::<Result<_, _>>()?;
        }
        let number =
            number.trim().parse().map_err(|_| format!("'{number}' is not a device's number"))?;
        if chosen.iter().any(|(other, _)| *other == number) {
            return Err(format!("it names device {number} twice"));
        }
        chosen.push((number, cores));
        text = rest.trim_start().strip_prefix(',').unwrap_or(rest).trim_start();
    }
    Ok(chosen)
}

impl OffloadDevices {
    /// Reads the variable.
    pub fn from_env() -> Result<Self, SettingError> {
        let mut wish = Self::default();
        variables::OFFLOAD_DEVICES
            .read(&mut wish, |text| Ok(Self { text: text.into(), chosen: Some(parse(text)?) }))?;
        Ok(wish)
    }

    /// The devices' own numbers. `usable` says of each whether it is not a GPU.
    pub fn order(&self, usable: &[bool]) -> Result<Vec<usize>, SettingError> {
        let Some(chosen) = &self.chosen else {
            return Ok((0..usable.len()).filter(|&it| usable[it]).collect());
        };
        let check = |&(number, _): &(usize, _)| match usable.get(number) {
            Some(true) => Ok(number),
            _ => Err(SettingError {
                name: variables::OFFLOAD_DEVICES.name,
                value: self.text.clone(),
                problem: format!("there is no cpu or isolated device {number}"),
            }),
        };
        chosen.iter().map(check).collect()
    }

    /// The place and the cores that it gives a device, if it names that.
    pub(crate) fn of(&self, number: usize) -> Option<(usize, &[RangeInclusive<usize>])> {
        let mut all = self.chosen.iter().flatten().enumerate();
        all.find(|(_, it)| it.0 == number).map(|(place, it)| (place, &it.1[..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!(
            parse("1 , 0 [4, 8-11] ,2"),
            Ok(vec![(1, vec![]), (0, vec![4..=4, 8..=11]), (2, vec![])])
        );
        assert_eq!(parse("None"), Ok(vec![]));
        for bad in ["x", "0[1", "0,0", "0[]", "-1"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
