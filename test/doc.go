// Package test holds the tests that use package hawser as a program would, and
// the checks of the repository's layout.
package test
