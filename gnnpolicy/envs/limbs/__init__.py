"""What the limb policy observes and does. Its nodes are legs, and it acts on their feet."""
