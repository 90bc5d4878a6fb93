// Package manual holds the README and the pages under docs to the code: their links, their Go examples, and the files
// and functions that they name. It consists of tests alone.
package manual
