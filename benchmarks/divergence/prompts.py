"""Questions with known answers. A language model wrote both for this benchmark."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Prompt:
    question: str
    answer: str

    def is_answered_by(self, text: str) -> bool:
        """A number must be the text's last, and a word may stand anywhere."""
        if not self.answer.isdigit():
            return bool(re.search(rf"\b{re.escape(self.answer)}\b", text, re.IGNORECASE))
        numbers = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", text)
        return bool(numbers) and float(numbers[-1].replace(",", "")) == int(self.answer)


_ARITHMETIC = [
    ("Tom has 3 apples and buys 4 more. How many apples does he have?", "7"),
    ("A box holds 6 eggs. How many eggs are in 5 boxes?", "30"),
    ("Mia had 20 stickers and gave away 8. How many are left?", "12"),
    ("Four friends share 24 sweets equally. How many does each get?", "6"),
    ("A train goes 60 miles an hour for 3 hours. How far does it go?", "180"),
    ("A pen costs 2 dollars. What do 9 pens cost?", "18"),
    ("A rug is 7 feet long and 4 feet wide. What is its area?", "28"),
    ("Ben is 9, and his sister is 5 years older. How old is she?", "14"),
    ("What is half of 90?", "45"),
    ("A bus has 15 riders. 6 get off and 2 get on. How many are on it now?", "11"),
    ("How many minutes are in 2 hours?", "120"),
    ("What is 10 percent of 250?", "25"),
    ("A square has sides of 5 cm. What is its perimeter?", "20"),
]
_FACTS = [
    ("What is the capital of Japan, and what is it known for?", "Tokyo"),
    ("Which planet is the largest in the solar system?", "Jupiter"),
    ("Who wrote Romeo and Juliet, and what is it about?", "Shakespeare"),
    ("Which gas do plants take from the air to make food?", "carbon dioxide"),
    ("Which ocean is the largest?", "Pacific"),
    ("Who painted the Mona Lisa?", "Leonardo"),
    ("Which organ pumps blood through the body?", "heart"),
    ("In which country are the pyramids of Giza?", "Egypt"),
    ("Which language do most people in Brazil speak?", "Portuguese"),
    ("Who was the first person to walk on the Moon?", "Armstrong"),
    ("Which element has the symbol Fe?", "iron"),
    ("Which force keeps the planets in orbit?", "gravity"),
    ("Which mountain is the highest above sea level?", "Everest"),
]
_CODE = [
    ("What does print(2 + 3 * 4) show in Python?", "14"),
    ("What is len('banana') in Python?", "6"),
    ("Which keyword defines a function in Python?", "def"),
    ("Which SQL clause filters the rows of a query?", "WHERE"),
    ("What is 17 % 5 in Python?", "2"),
    ("Which Python list method adds one item at the end?", "append"),
    ("Which data structure is last in, first out?", "stack"),
    ("What is the binary number 101 in decimal?", "5"),
    ("Which git command copies a remote repository to your computer?", "clone"),
    ("What is max([4, 19, 7]) in Python?", "19"),
    ("Which C function allocates memory on the heap?", "malloc"),
    ("Which shell command lists the files in a folder?", "ls"),
]
_LOGIC = [
    ("Which day comes two days after Monday?", "Wednesday"),
    ("What is the next number in 2, 4, 6, 8?", "10"),
    ("What is the opposite of hot?", "cold"),
    ("Puppy is to dog as kitten is to what?", "cat"),
    ("Which month comes just before June?", "May"),
    ("If you face north and turn around, which way do you face?", "south"),
    ("Which colour do blue and yellow paint make?", "green"),
    ("What is the next number in 3, 9, 27?", "81"),
    ("What do we call a shape with three sides?", "triangle"),
    ("Your mother's brother is your what?", "uncle"),
    ("What is the plural of mouse?", "mice"),
    ("How many legs do two dogs have in all?", "8"),
]


def _interleave(*kinds: list[tuple[str, str]]) -> list[Prompt]:
    """So that the first few prompts are as varied as all of them."""
    ranked = sorted((rank, pair) for kind in kinds for rank, pair in enumerate(kind))
    return [Prompt(*pair) for _, pair in ranked]


PROMPTS = _interleave(_ARITHMETIC, _FACTS, _CODE, _LOGIC)
