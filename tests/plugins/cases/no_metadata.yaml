transform: origin
