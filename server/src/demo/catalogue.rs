//! An invented product catalogue, and vectors for it that are computed from its words, with no model.

/// A vector has one element for each theme: how many of the theme's words a text uses.
pub const THEMES: [(&str, &str); 8] = [
    ("warmth", "warm wool down fleece winter insulated hot thermal"),
    ("water", "waterproof rain dry wet river kettle bottle"),
    ("trail", "hiking trail mountain camping tent outdoor"),
    ("lightness", "light compact folding packable pocket travel"),
    ("cooking", "cooking stove pan pot soup bread steel iron"),
    ("coffee", "coffee espresso tea mug kettle grinder brew"),
    ("sound", "music speaker headphones radio quiet sound"),
    ("power", "battery solar rechargeable electric wireless lamp"),
];

pub struct Product {
    pub category: &'static str,
    pub name: &'static str,
    pub description: &'static str,
    pub price: &'static str,
}

const PRODUCTS: &str = "\
clothing    | Down parka        | warm insulated down coat for winter, with a waterproof shell | 240.00
clothing    | Rain shell        | light packable waterproof jacket for rain on the trail       | 120.00
clothing    | Wool socks        | warm wool socks for hiking                                   | 18.00
clothing    | Fleece pullover   | warm light fleece for travel                                 | 55.00
clothing    | Mountain boots    | waterproof boots for wet mountain hiking                     | 180.00
clothing    | Thermal gloves    | warm thermal gloves that stay dry on a winter trail          | 32.00
camping     | Two-person tent   | light waterproof tent for camping and hiking                 | 310.00
camping     | Sleeping bag      | warm down bag for winter mountain camping                    | 210.00
camping     | Pocket stove      | compact folding stove for cooking on the trail               | 45.00
camping     | Dry bag           | packable waterproof bag that keeps gear dry on the river     | 22.00
camping     | Camp mug          | insulated steel mug for hot coffee or tea when camping       | 16.00
camping     | Trail coffee press | light compact press to brew coffee on the trail             | 35.00
kitchen     | Cast iron pan     | iron pan for cooking and for bread                           | 40.00
kitchen     | Soup pot          | steel pot for cooking hot soup                               | 65.00
kitchen     | Espresso machine  | electric espresso and coffee maker with a grinder            | 420.00
kitchen     | Gooseneck kettle  | electric steel kettle to brew coffee and tea                 | 70.00
kitchen     | Hand grinder      | compact quiet coffee grinder for travel                      | 48.00
kitchen     | Vacuum bottle     | insulated bottle that keeps tea or soup hot                  | 28.00
electronics | Travel headphones | folding wireless headphones for quiet music                  | 150.00
electronics | Outdoor speaker   | waterproof rechargeable speaker for outdoor music            | 80.00
electronics | Solar charger     | folding solar panel and battery for camping                  | 95.00
electronics | Head lamp         | light rechargeable lamp for the trail                        | 30.00
electronics | Pocket radio      | compact battery radio with clear sound                       | 25.00
electronics | Hand warmer       | rechargeable pocket battery that stays warm in winter        | 27.00";

pub fn products() -> impl Iterator<Item = Product> {
    PRODUCTS.lines().map(|line| {
        let fields: Vec<_> = line.split('|').map(str::trim).collect();
        Product { category: fields[0], name: fields[1], description: fields[2], price: fields[3] }
    })
}

/// The vector of a text, as `[1,0,2]`.
pub fn embed(text: &str) -> String {
    let count =
        |theme: &str| text.split([' ', ',']).filter(|word| theme.split(' ').any(|known| known == *word)).count();
    format!("[{}]", THEMES.map(|(_, words)| count(words).to_string()).join(","))
}
