"""From a query to ranked notes, and from ranked notes to text within a budget."""
