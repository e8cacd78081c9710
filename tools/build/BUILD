# Macros and dependency declarations. Consumers load this package.
