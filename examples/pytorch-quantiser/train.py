"""Trains an autoencoder that stores each vector as the nearest entry of a codebook. One line makes it slow.

Usage: aiflame record -o run -- python train.py
docs/walkthrough.md finds that line, changes it, and measures the change.
"""

import torch
from torch import Tensor, nn

WIDTH, CODE_WIDTH, CODES, BATCH, STEPS = 256, 64, 512, 512, 40


class Quantiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(CODES, CODE_WIDTH))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            distances = (vectors[:, None] - self.codebook).square().sum(dim=2)
        codes = self.codebook[distances.argmin(dim=1)]
        # The gradient passes the rounding as if it were not there.
        return vectors + (codes - vectors).detach(), nn.functional.mse_loss(codes, vectors)


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, CODE_WIDTH))
        self.quantiser = Quantiser()
        self.decoder = nn.Sequential(nn.Linear(CODE_WIDTH, 512), nn.GELU(), nn.Linear(512, WIDTH))

    def forward(self, batch: Tensor) -> Tensor:
        codes, rounding_loss = self.quantiser(self.encoder(batch))
        loss: Tensor = nn.functional.mse_loss(self.decoder(codes), batch) + rounding_loss
        return loss


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Autoencoder().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    patterns = torch.randn(64, WIDTH, device=device)
    for step in range(1, STEPS + 1):
        batch = patterns[torch.randint(len(patterns), (BATCH,))] + 0.1 * torch.randn(BATCH, WIDTH, device=device)
        optimizer.zero_grad()
        loss = model(batch)
        torch.autograd.backward(loss)
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} on {device}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
