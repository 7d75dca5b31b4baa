"""Recognise speakers from a few seconds of speech, by adapting a background model to each of them."""

import matplotlib.pyplot as plt
import numpy as np

from fastgmm import GaussianMixture

rng = np.random.default_rng(0)
SOUNDS = rng.normal(scale=1.5, size=(32, 13))  # the mean features of each sound of a made-up language
FRAMES = 100  # in a recording of one second


def record(n_speakers, n_recordings):
    """Simulate frames of shape (speaker, recording, frame, feature). Each voice makes each sound in its own way."""
    voices = SOUNDS + rng.normal(scale=0.15, size=(n_speakers, *SOUNDS.shape))
    spoken = rng.integers(len(SOUNDS), size=(n_speakers, n_recordings, FRAMES // 4)).repeat(4, axis=2)
    frames = voices[np.arange(n_speakers)[:, None, None], spoken]
    microphones = rng.normal(scale=0.1, size=(n_speakers, n_recordings, 1, 13))
    return frames + microphones + rng.normal(size=frames.shape)


# The background model learns the language from other people.
background = GaussianMixture(32, covariance_type="diag", random_state=0).fit(record(100, 2).reshape(-1, 13))

speech = record(20, 26)
enrolment, held_out = speech[:, :16], speech[:, 16:]
names = np.repeat([f"{speaker}/{take}" for speaker in range(20) for take in range(16)], FRAMES)
stats = background.statistics(enrolment.reshape(-1, 13), groups=names)  # one pass serves every experiment below


def accuracy(models):
    """Give each held-out recording to the speaker whose model finds it likeliest."""
    scores = [model.score_samples(held_out.reshape(-1, 13)).reshape(20, -1, FRAMES).sum(2) for model in models]
    return np.mean(np.argmax(scores, axis=0) == np.arange(20)[:, None])


# For comparison, each speaker is also fitted from scratch. So few frames need a wide floor on the variances.
separate = GaussianMixture(32, covariance_type="diag", reg_covar=0.3, init_params="kmeans", tol=1e-2, random_state=0)
seconds, adapted, alone = [1, 2, 4, 8, 16], [], []
print(f"Accuracy on {held_out[:, :, 0, 0].size} held-out recordings of 20 speakers\nseconds  adapted  fitted alone")
for n in seconds:
    adapted.append(accuracy(background.adapt(sum(stats[f"{s}/{take}"] for take in range(n))) for s in range(20)))
    alone.append(accuracy(separate.fit(frames[:n].reshape(-1, 13)) for frames in enrolment))
    print(f"{n:7d} {adapted[-1]:8.1%} {alone[-1]:13.1%}")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.plot(seconds, 100 * np.array(adapted), "o-", label="adapted from the background model")
ax.plot(seconds, 100 * np.array(alone), "s-", label="fitted to the speaker alone")
ax.axhline(100 / 20, color="0.6", linestyle=":", label="chance")
ax.set(xscale="log", xlabel="seconds of enrolment speech", ylabel="held-out accuracy (%)", ylim=(0, 102))
ax.set_xticks(seconds, seconds)
ax.minorticks_off()
ax.legend()
figure.savefig("recognise_speakers.png")
print("Wrote recognise_speakers.png")
