package wire

import "bytes"

// DecodedSize returns the heap that DecodeHeader's result, with so many keys,
// takes beside the block itself, or somewhat more.
func DecodedSize(block []byte, keys int) int {
	const (
		smallMap, smallMapLines = 400, 9 // a map of one group; the lines include the first and the blank one
		perValue                = 32
		perPresizedField        = 128
		perGrownField           = 224 // outgrown arrays of values stay in use
	)
	switch lines := bytes.Count(block, []byte{'\n'}); {
	case lines <= smallMapLines:
		return smallMap + lines*perValue
	case lines <= maxPresizedFields:
		return lines * perPresizedField
	default:
		return max(maxPresizedFields*perPresizedField, keys*perGrownField) + (lines-keys)*perValue
	}
}
