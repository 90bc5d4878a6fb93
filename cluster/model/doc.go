// Package model has the results that a cluster gives its users: recordings, messages, events and
// status. They are plain values, which the members produce and the client returns. Package client has
// each under the same name, so a program that uses the client need not import this package.
package model
