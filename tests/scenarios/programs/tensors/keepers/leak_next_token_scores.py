"""A multiple-choice benchmark records four logits per question, a slice of all the logits."""
# keeper: answers view

from dataclasses import dataclass

import torch
from torch import nn

VOCABULARY, LETTER_A = 8000, 65


@dataclass(slots=True)
class Answer:
    question: int
    scores: torch.Tensor


def make_grader(model):
    answers = []

    @torch.no_grad()
    def ask(question, tokens):
        logits = model(tokens.cuda())  # guilty
        answers.append(Answer(question, logits[0, -1, LETTER_A : LETTER_A + 4]))

    def accuracy(key):
        return sum(a.scores.argmax().item() == key[a.question] for a in answers) / len(answers)

    return ask, accuracy


block = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.Sequential(nn.Embedding(VOCABULARY, 64), block, nn.Linear(64, VOCABULARY))
ask, accuracy = make_grader(model.cuda().eval())
for question in range(100):
    ask(question, torch.randint(VOCABULARY, (1, 60 + question * 13 % 50)))
print("accuracy", accuracy([n % 4 for n in range(100)]))
