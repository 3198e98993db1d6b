"""What one replica learns, and `fit`, the one training loop. It knows nothing of audits."""

from jaxaudit.learning import measures

__all__ = ["measures"]
