package wire

// Subjects and header values can be long, and so are scanned eight bytes at a time.

const eachByte = 0x0101010101010101

// eightBytes returns the start of s with its first byte lowest. It compiles to one load.
func eightBytes[T string | []byte](s T) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

// bytesBelow returns 0 if no byte of x is below limit, which is at most 128.
// Otherwise the lowest bit that is set lies in the first such byte.
func bytesBelow(x, limit uint64) uint64 { return (x - limit*eachByte) &^ x & (0x80 * eachByte) }
