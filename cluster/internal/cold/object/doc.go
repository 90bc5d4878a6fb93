// Package object writes runs of batches to a cold store, and reads their exact bytes back.
//
// An object is frames and then an index. A frame holds about 256 KiB of whole batches and can be checked and decoded
// alone, so a reader needs the index only to begin in the middle. All that is not compressed is in zstd's skippable
// frames, which makes the whole object a zstd stream. docs/internals/formats.md has the bytes.
package object
