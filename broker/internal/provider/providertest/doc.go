// Package providertest is the conformance suite. Its tests run against every provider
// in the table of providers, and fail for one that has no entry in subjects_test.go.
package providertest
