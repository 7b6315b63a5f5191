"""The files of PLINK 1 and 2, as www.cog-genomics.org/plink/2.0/formats describes them."""
