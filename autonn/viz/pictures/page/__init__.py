"""The interactive page. Python works out all that it shows, and `page.js` only shows it."""
