"""Texts for the real checkpoints, of mixed lengths."""

OPENINGS = [
    "The lighthouse keeper opened the logbook and",
    "Q: Why does bread rise?\nA:",
    "After three weeks of rain, the farmers in the lower valley decided that the only way to save "
    "the harvest was to",
    "Thanks for reading, and see you all next week.",
]

HARBOUR = (
    "The town council of Marrow Bay voted on Tuesday to rebuild the old harbour wall, which was "
    "damaged by two storms last winter. The work will take eighteen months and cost four million "
    "pounds. Fishing boats will move to a temporary pier near the river mouth while the wall is "
    "closed. Some shop owners fear that the building site will keep summer visitors away, and they "
    "have asked for lower rents. The mayor said that waiting another year would double the cost, "
    "because the sea is washing sand out from under the foundations. Engineers plan to reuse most "
    "of the original stone. A footpath along the top of the new wall will open to the public when "
    "the work is finished, and the local school will design a mural for it."
)
BEES = (
    "A library in the north of the city has started to keep bees on its roof. The two hives made "
    "thirty kilograms of honey in their first summer, which was sold to pay for children's books. "
    "Readers can watch the bees through a camera in the entrance hall."
)

TASKS = [
    "translate English to German: The ferry leaves at seven, so please do not be late.",
    "translate English to French: My neighbour grows tomatoes.",
    f"summarize: {BEES}",
    "Answer the question: what do bees make?",
]
LONG_TASK = f"translate English to German: {HARBOUR}"
